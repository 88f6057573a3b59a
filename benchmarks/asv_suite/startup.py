"""A new process that imports the package, fits, predicts and transforms."""

import os
import subprocess
import sys
import tempfile

from .cases import Call, best_time, some, unit

PROGRAM = """
import numpy, scipy.sparse
from {module} import KMeans
X = {rows}
model = KMeans(32, max_iter=10).fit(X)
model.predict(X), model.transform(X)
"""
ROWS = {
    "dense": "numpy.random.rand(5000, 128)",
    "csr": "scipy.sparse.random(5000, 2000, 0.02, 'csr')",
}


def start(form, module="fleetmeans", **variables):
    program = PROGRAM.format(module=module, rows=ROWS[form])
    subprocess.run([sys.executable, "-c", program], env=os.environ | variables, check=True)


class Startup(Call):
    params = some(ROWS)
    param_names = ["form"]

    def time_first_call(self, form):
        """The user's cache is empty, so whatever the install has not brought is compiled."""
        with tempfile.TemporaryDirectory() as empty:
            start(form, NUMBA_CACHE_DIR=empty)

    time_first_call.number = 1
    time_first_call.repeat = 2

    def time_with_kernels(self, form):
        """The kernels are in the install or in the cache."""
        start(form)

    def setup(self, form):
        start(form)

    @unit("ours / scikit-learn")
    def track_ratio(self, form):
        return best_time(lambda: start(form)) / best_time(lambda: start(form, "sklearn.cluster"))
