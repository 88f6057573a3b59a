"""Which blocks of a Dask array are joined, and where."""

from fleetmeans._kmeans.blocks.dask_bundles import Placed, bundle_blocks


def bundled(holders, megabytes=1, limit=2**30, threads=(1, 1)):
    """Return the bundles of equal blocks, whose workers are the letters in `holders`."""
    blocks = [Placed(1000, megabytes << 20, worker) for worker in holders]
    facts = {
        worker: {"nthreads": count, "memory_limit": limit}
        for worker, count in zip("ab", threads, strict=True)
    }
    return bundle_blocks(blocks, facts, None)


def homes(bundles):
    return [(bundle.worker, list(bundle.sizes)) for bundle in bundles]


def test_small_blocks_are_joined_on_their_worker_as_far_as_its_threads_allow():
    assert homes(bundled("ababab", limit=0)) == [("a", [0, 2, 4]), ("b", [1, 3, 5])]
    assert homes(bundled("abbabb", threads=(1, 2))) == [("a", [0, 3]), ("b", [1, 2]), ("b", [4, 5])]


def test_a_busy_worker_gives_blocks_to_an_idle_one():
    assert homes(bundled("aaaaaa")) == [("a", [0, 1, 2]), ("b", [3, 4, 5])]
    assert homes(bundled("aab")) == [("a", [0, 1]), ("b", [2])]


def test_large_blocks_and_those_that_cannot_all_be_kept_are_neither_copied_nor_moved():
    large = bundled("abababab", 512, 2**36)
    crowded = bundled("aaaaabbb", 20, 2**28)
    assert "".join(bundle.worker for bundle in large) == "abababab"
    assert "".join(bundle.worker for bundle in crowded) == "aaaaabbb"
    assert large[0].replica_bytes > crowded[0].replica_bytes == 0


def test_a_block_whose_worker_has_gone_is_left_to_dask():
    assert homes(bundled(["a", None, "gone", "b"])) == [
        ("a", [0]),
        (None, [1]),
        (None, [2]),
        ("b", [3]),
    ]
