"""A new process that imports the package, fits, predicts and transforms."""

import subprocess
import sys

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
    "uint8": "numpy.random.randint(256, size=(20_000, 128), dtype='uint8')",
    "csr": "scipy.sparse.random(5000, 2000, 0.02, 'csr')",
}


def start(form, module="fleetmeans"):
    program = PROGRAM.format(module=module, rows=ROWS[form])
    subprocess.run([sys.executable, "-c", program], check=True)


class Startup(Call):
    params = some(ROWS)
    param_names = ["form"]

    def time_with_kernels(self, form):
        """The kernels are in the install or in the cache."""
        start(form)

    def setup(self, form):
        start(form)

    @unit("ours / scikit-learn")
    def track_ratio(self, form):
        return best_time(lambda: start(form)) / best_time(lambda: start(form, "sklearn.cluster"))
