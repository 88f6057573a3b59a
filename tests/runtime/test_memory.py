"""Input is read in place, and the budget changes the time and nothing else."""

import sys

import numpy as np
import pytest
from scipy import sparse

from fleetmeans import KMeans
from fleetmeans._common.inputs import read_rows
from fleetmeans.engine.plan.dense_costs import row_bytes
from fleetmeans.engine.runtime import memory
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.free_memory import cgroup_room
from tests.samples import ESTIMATORS, dataset, noise, run_python, shard_of, text


@pytest.mark.parametrize("budget", [0, 100_000, 600_000])
def test_a_small_budget_gives_the_same_bits(problem, budget, all_threads):
    X, k = problem
    models = [
        KMeans(k, random_state=0, max_iter=12, max_memory=m, n_threads=3).fit(X)
        for m in (None, budget)
    ]
    assert np.array_equal(*(model.cluster_centers_ for model in models))
    assert np.array_equal(*(model.labels_ for model in models))


def test_bounds_coarsen_to_fit_the_budget():
    X = noise(5000, 128)
    group_rows = []
    for budget in 10**8, 400_000, 100_000, 20_000:
        shard = shard_of(dataset(X, budget=budget), X[:512])
        shard.assign()
        shard.assign()
        bounds = shard.assigner.bounds
        screen = shard.assigner.scan.screen
        kept = screen.kept_blocks * cpu.BLOCK_ROWS * row_bytes(128, screen.name)
        assert kept + bounds.due.nbytes <= budget
        group_rows.append(bounds.group_rows)
    assert group_rows[0] == cpu.BLOCK_ROWS
    assert group_rows == sorted(set(group_rows))


@pytest.mark.parametrize(("budget", "float16"), [(10**8, True), (700_000, True), (300_000, False)])
def test_float16_lines_count_against_the_budget(budget, float16):
    centers = shard_of(dataset(X := text(), budget=budget), X[:20], "auto").centers
    assert centers.float16 == (float16 and cpu.HAS_FLOAT16)
    assert centers.form.float16.nbytes <= budget


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.uint8, np.int64, bool])
def test_a_read_only_map_is_not_copied(dtype, tmp_path):
    np.save(tmp_path / "X.npy", np.ones((1 << 16, 33), dtype))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert np.shares_memory(read_rows("test", X).rows.values, X)


def test_unsorted_csr_is_not_copied_or_touched():
    X = text()
    indices, rows = X.indices.copy(), read_rows("test", X).rows
    assert np.shares_memory(rows.values, X.data)
    assert np.shares_memory(rows.terms, X.indices)
    for estimator in ESTIMATORS:
        estimator(5, max_iter=2).fit(X).predict(X)
    assert np.array_equal(X.indices, indices)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_centers_that_cannot_fit_are_refused_with_the_sizes(estimator, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**7)
    with pytest.raises(MemoryError, match=r"2,000 centers of 1,000 features.* 40 MB, but 10 MB"):
        estimator(2000).fit(noise(2000, 1000))


def test_dense_centers_that_cannot_fit_are_refused():
    model = KMeans()
    model.cluster_centers_ = sparse.csr_array((100_000, 1 << 30))
    with pytest.raises(MemoryError, match="100,000 centers by 1,073,741,824 features"):
        _ = model.cluster_centers_


@pytest.mark.parametrize(
    ("line", "mount", "names"),
    [
        ("0::/job/step", "", ["memory.max", "memory.current", "inactive_file"]),
        (
            "4:cpu,memory:/job/step",
            "memory",
            ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"],
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_limit_of_an_outer_cgroup_counts_with_what_all_in_it_use(tmp_path, line, mount, names):
    files = {"proc/self/cgroup": line}
    for group, limit in ("job", 1000), ("job/step", "max"):
        values = {names[0]: limit, names[1]: 700, "memory.stat": f"anon 600\n{names[2]} 100"}
        files |= {f"sys/fs/cgroup/{mount}/{group}/{name}": values[name] for name in values}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert list(cgroup_room(tmp_path)) == [400]


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_a_limit_on_the_address_space_counts():
    program = """
        import psutil
        from fleetmeans.engine.runtime.memory import available_bytes
        process = psutil.Process()
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 10**8,) * 2)
        print(available_bytes())
    """
    assert 0 < int(run_python(program)) <= 10**8


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_distances_that_cannot_fit_are_refused_before_the_fit(estimator):
    model = estimator(900_000, callback=pytest.fail)
    with pytest.raises(MemoryError, match="1,000,000 rows to 900,000 centers"):
        model.fit_transform(np.zeros((10**6, 1)))
