"""Data for the tests."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from fleetmeans import BisectingKMeans, KMeans, MiniBatchKMeans
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.spaces.reading import read_dataset

ROOT = Path(__file__).parents[1]
ESTIMATORS = [KMeans, MiniBatchKMeans, BisectingKMeans]
FORMS = [pytest.param(np.asarray, id="dense"), pytest.param(sparse.csr_array, id="csr")]


def blobs(n=600, d=4, k=5, seed=0):
    """Rows, true labels and true centers: centers from N(0, 10^2), and unit noise."""
    rng = np.random.default_rng(seed)
    centers, labels = rng.normal(0, 10, (k, d)), np.arange(n) % k
    return centers[labels] + rng.normal(size=(n, d)), labels, centers


def noise(n, d, seed=0, dtype=np.float64):
    return np.random.default_rng(seed).normal(size=(n, d)).astype(dtype)


def text(n=1500, d=6000, topics=12, length=30, seed=0, dtype=np.float64):
    """Documents of length one with common and rare terms, in unsorted order."""
    rng = np.random.default_rng(seed)
    ranks = np.exp(rng.uniform(0, np.log(d), (n, length))).astype(int)
    offsets = rng.integers(topics, size=(n, 1)) * 97 * (rng.random((n, length)) < 0.5)
    rows = np.repeat(np.arange(n), length)
    X = sparse.csr_array(
        (rng.random(n * length) + 0.1, (rows, ((ranks + offsets) % d).ravel())), (n, d)
    )
    owner = np.repeat(np.arange(n), np.diff(X.indptr))
    values, order = (
        X.data / sparse.linalg.norm(X, axis=1)[owner],
        np.lexsort((rng.random(X.nnz), owner)),
    )
    return sparse.csr_array(
        (values[order].astype(dtype), X.indices[order].astype(np.int32), X.indptr.astype(np.int32)),
        (n, d),
    )


def clustered(n, d):
    """Noise about twelve points that lie close together."""
    return noise(n, d) + noise(12, d, 1)[np.arange(n) % 12] / 2


#: The options of `forced` for each way of assigning dense rows.
DENSE_WAYS = {
    "direct": {"scan": "direct"},
    "kdtree": {"scan": "kdtree"},
    "flat-float32": {"scan": "flat", "screen": "float32"},
    "flat-float64": {"scan": "flat", "without": ["float32", "int16", "int8"]},
    "flat-int16": {"scan": "flat", "screen": "int16"},
    "flat-int8": {"scan": "flat", "screen": "int8"},
    "heads": {"scan": "heads", "head": 32},
    "groups-float32": {"scan": "groups", "screen": "float32"},
    "groups-float64": {"scan": "groups", "without": ["float32", "int16", "int8"]},
    "groups-int16": {"scan": "groups", "screen": "int16"},
    "groups-int8": {"scan": "groups", "screen": "int8"},
    "groups-heads": {"scan": "groups", "screen": "int16", "head": 32},
}
#: For some of those and for sparse rows: a maker of rows and a k.
SAMPLES = {
    "direct": lambda: (noise(1500, 40), 3),
    "kdtree": lambda: (noise(6000, 2), 44),
    "flat-float32": lambda: (noise(3000, 3), 11),
    "flat-int16": lambda: (noise(3000, 33), 70),
    "flat-int8": lambda: (clustered(2000, 150), 130),
    "groups-float32": lambda: (noise(5000, 12), 150),
    "groups-int8": lambda: (noise(3000, 70), 70),
    "groups-heads": lambda: (clustered(2000, 150), 130),
    "sparse": lambda: (text(d=3000), 70),
    "few_centers": lambda: (text(d=3000), 37),
    "few_centers-long": lambda: (text(800, 3000, length=90), 20),
}


def dataset(X, weights=None, threads=2, metric="euclidean", budget=None):
    return read_dataset(X, weights, Team(threads), METRICS[metric], budget)


def shard_of(data, start, algorithm="elkan", passes=99):
    return Shard(data, start, Parts(Placer(algorithm, passes)))


def assigner_for(data, start, algorithm="lloyd", passes=1):
    """An assigner, and the centers for it."""
    centers, plan = Placer(algorithm, passes).place(data, start)
    return data.space.assigner(plan), centers


def move_centers(centers, values):
    """Put dense centers elsewhere, as an update does."""
    centers.record_move(((values - centers.values) ** 2).sum(axis=1))
    centers.values[:] = values


def run_python(code, *, timeout=240, cwd=ROOT, **options):
    """Run a program in a new interpreter, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, cwd=cwd, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def shared_data(name):
    """A file of the data sets beside the project, or a skip."""
    if not (path := ROOT.parent / "shared" / "data" / name).exists():
        pytest.skip(f"{name} is not here")
    return path


HARD = {
    "noise": lambda X: X,
    "signs": np.sign,  # every code at its limit
    "aligned": lambda X: np.sign(X[:, :1]) * np.ones_like(X),  # every product at its limit
    "spikes": lambda X: X**9,
    "one-hot": lambda X: np.sign(X) * (abs(X) == abs(X).max(axis=1, keepdims=True)),
    "pairs": lambda X: np.sign(X[:, :1]) * (np.arange(X.shape[1]) % 32 < 2),
    "halves": lambda X: np.sign(X[:, :1]) * (np.arange(X.shape[1]) % 4 < 2),
    "rounding": lambda X: (
        np.sign(X).clip(0) * (1 + 2.0**-11 + X[:, :1] * 1e-6) + 1e-9
    ),  # float16's worst
    "grain": lambda X: X * np.where(np.arange(len(X)) == 0, 1, 3e-10)[:, None],
    "offset": lambda X: X + 1.7e9,
    "huge": lambda X: X * 1e120,
    "tiny": lambda X: X * 1e-120,
    "scales": lambda X: X * np.logspace(-30, 0, len(X))[:, None],
    "column": lambda X: X * np.where(np.arange(X.shape[1]) == 3, 1e4, 1),
    "groups": lambda X: X + np.sign(X[:, :1]) * 1e5,
}
