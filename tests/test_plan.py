"""The shapes that stand for each scan, in the warm-up and in these tests, do reach it."""

import pytest

from fleetmeans.__main__ import WARM_SHAPES, WARM_STEPS
from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.data.placing import place
from tests.samples import PATHS, dataset, noise

DENSE_SCANS = ["DirectScan", "FewFeaturesScan", "KdTreeScan", "PanelScan", "PanelScan"]


def scan_for(X, k):
    assigner = Assigner(data := dataset(X), "auto", WARM_STEPS + 1)
    assigner.assign(place(data, X[:k]))
    return type(assigner._scan).__name__


def test_the_warm_up_reaches_every_dense_scan():
    assert [scan_for(noise(n, d), k) for n, d, k in WARM_SHAPES] == DENSE_SCANS


@pytest.mark.parametrize(
    ("path", "scan"),
    list(zip(["direct", "narrow", "leaves", "float", "int8"], DENSE_SCANS, strict=True)),
)
def test_each_sample_takes_its_path(path, scan):
    assert scan_for(*PATHS[path]()) == scan
