import subprocess
import sys

import pytest

#: A line that ends in "ignore" must be an error, or mypy complains that it is none.
SCRIPT = """
from typing import assert_type

import numpy as np

import fleetmeans as fm

X = np.zeros((9, 2))
model = fm.KMeans(3, metric="cosine", init=X[:3]).fit(X)
assert_type(model, fm.KMeans)
assert_type(model.inertia_, float)
sweep = fm.choose_k(X, [2, 3])
assert_type(sweep.models[sweep.best_k], fm.KMeans)
assert_type(fm.choose_k(X, [2, 3], criterion="bic").models[2], fm.GaussianMixture)
assert_type(fm.choose_k(X, [2, 3], estimator=fm.KMedoids()).models[2], fm.KMedoids)
assert_type(fm.load("model", fm.KModes), fm.KModes)
assert_type(fm.load("model").n_iter_, int)
model.lables_  # type: ignore[attr-defined]
model.labels_.shap  # type: ignore[attr-defined]
fm.DBSCAN().fit(X).lables_  # type: ignore[attr-defined]
fm.KMeans(metric="cosin")  # type: ignore[arg-type]
fm.KMeans(init="kmeans++")  # type: ignore[arg-type]
fm.GaussianMixture(covariance_type="diagonal")  # type: ignore[arg-type]
fm.Kmeans  # type: ignore[attr-defined]
"""


@pytest.mark.slow
def test_mypy_catches_typos_in_a_users_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "script.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
