"""A pytest plugin that runs only a part of each large grid of cases, for the slow checked mode.

The part is the same in every run, and it has every value of every parameter at least once.
"""

import collections
import zlib

import pytest

#: A test with up to this many cases keeps them all.
FEW_CASES = 8
#: A test with more keeps one case in this many, and those that it needs to have every value.
ONE_IN = 6


def thinned(cases):
    """Return the ids to keep of one test's cases, which map each id to its parameters."""
    if len(cases) <= FEW_CASES:
        return set(cases)
    # By a hash, since every sixth case of a grid would always pair the same values.
    shuffled = sorted(cases, key=lambda case: zlib.crc32(case.encode()))
    kept = set()
    covered = set()
    for rank, case in enumerate(shuffled):
        values = {(name, repr(value)) for name, value in cases[case].items()}
        if rank < len(cases) / ONE_IN or not values <= covered:
            kept.add(case)
            covered |= values
    return kept


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    tests = collections.defaultdict(dict)
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        tests[item.path, item.originalname][item.nodeid] = parameters
    kept = set().union(*map(thinned, tests.values()))
    items[:] = [item for item in items if item.nodeid in kept]
