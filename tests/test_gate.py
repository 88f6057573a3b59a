"""The comparison of two commits: what it covers, and what it makes of some measurements."""

import contextlib

import pytest

from benchmarks import compare, sides
from benchmarks.asv_suite import calls, scans
from fleetmeans.engine.assign.scanning import SCANS

CALL = sides.Entry("calls.Calls.time_call", 0, ("'KMeans.fit, 9 x 2'",), "seconds")
MEMORY = CALL._replace(function="calls.Calls.track_allocated", unit="bytes")
SCAN = sides.Entry("scans.Scans.track_passes", 0, ("'flat scan'",), "seconds")


def test_every_scan_has_a_benchmark_of_its_own():
    assert {way[0] for way in scans.SCANS} == set(SCANS) - {"few_rows"} | {"groups"}
    assert "KMeans.predict of one row" in calls.KINDS  # the one call that takes few_rows


def run_gate(monkeypatch, before, after, pattern=""):
    """Compare made-up sides. Each process gives an entry the next of its values, or raises that."""
    values = {"base": before, "head": after}

    class Side(contextlib.AbstractContextManager):
        def __init__(self, commit, target):
            self.values = values[commit]

        def __exit__(self, *_):
            pass

        def entries(self):
            return list(self.values)

        def prepare(self, entry):
            own = self.values[entry]
            self.value = own.pop(0) if len(own) > 1 else own[0]
            if isinstance(self.value, Exception):
                raise self.value

        def sample(self, entry):
            return self.value

    monkeypatch.setattr(compare, "Side", Side)
    results = compare.compare_on("avx2", ("base", "head"), [pattern], 1.1)
    return compare.summary(("base", "head"), results, 1.1).splitlines()[2]


@pytest.mark.parametrize(
    ("after", "is_worse"),
    [
        ([1.0], False),
        ([3.0, 1.0], False),
        ([1.3, 1.3, 1.0], False),
        ([1.07, 1.3], True),
        ([1.3, 1.0, 1.3], True),
    ],
)
def test_only_what_is_mostly_slower_counts(monkeypatch, after, is_worse):
    verdict = run_gate(monkeypatch, {CALL: [1.0]}, {CALL: after})
    assert verdict.startswith("`KMeans.fit" if is_worse else "Nothing got worse")


def test_the_summary_leads_with_the_public_call_and_has_units(monkeypatch):
    before = {SCAN: [1.0], CALL: [0.002], MEMORY: [1e7]}
    verdict = run_gate(monkeypatch, before, {SCAN: [9.0], CALL: [0.003], MEMORY: [1.2e7]})
    assert verdict.startswith("`KMeans.fit, 9 x 2` went from 2 ms to 3 ms on avx2. In all, 3 of 3")


def test_a_call_that_fails_now_is_worse_and_a_new_one_is_not(monkeypatch):
    assert "fails" in run_gate(monkeypatch, {CALL: [1.0]}, {CALL: [ValueError()]})
    assert "Nothing" in run_gate(monkeypatch, {CALL: [AttributeError()]}, {CALL: [1.0]})


@pytest.mark.parametrize("pattern", [CALL.name, CALL.title, r"time_c.ll"])
def test_a_benchmark_is_chosen_by_a_pasted_name_or_a_regular_expression(monkeypatch, pattern):
    values = {CALL: [1.0], SCAN: [1.0]}
    assert run_gate(monkeypatch, values, values, pattern).endswith("of 1 measurements.")
    with pytest.raises(SystemExit, match=r"No benchmark matches .*\n +calls.Calls.time_call"):
        run_gate(monkeypatch, values, values, pattern + "(")


@pytest.mark.slow
@pytest.mark.compiles
def test_a_side_runs_a_benchmark_of_the_suite(monkeypatch):
    monkeypatch.setenv("FLEETMEANS_BENCH_SMALL", "1")
    with sides.Side(sides.WORKING_TREE, compare.targets()[0]) as side:
        (entry,) = (one for one in side.entries() if one.matches(r"Calls\.track_allocated"))
        side.prepare(entry)
        assert side.sample(entry) > 0
    assert entry.title == "KMeans.fit, 300 x 2 mixture, k=4, memory"
