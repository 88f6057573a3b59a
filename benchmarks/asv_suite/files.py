"""From Parquet files to models and to files of labels, and columns of vectors as input."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import fleetmeans

from .cases import DENSE, STEPS, TABLE, Call, load, some

FILES = 8


def write_embeddings(X, folder, files=FILES):
    """Write the rows to some Parquet files, as the columns "id" and "embedding"."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir()
    for number, ids in enumerate(np.array_split(np.arange(len(X)), files)):
        vectors = pa.FixedSizeListArray.from_arrays(X[ids].ravel(), X.shape[1])
        pq.write_table(pa.table({"id": ids, "embedding": vectors}), folder / f"{number:03}.parquet")


def _fit(**options):
    def prepare(source, start, folder):
        model = fleetmeans.KMeans(len(start), init=start, max_iter=STEPS, tol=0, **options)
        return partial(model.fit, source)

    return prepare


def _sample(source, start, folder):
    return _fit(max_samples=source.n_rows // 10, random_state=0)(source, start, folder)


def _predict(source, start, folder):
    return partial(fleetmeans.KMeans.from_centers(start).predict, source)


def _predict_column(source, start, folder):
    import pyarrow.parquet as pq

    column = pq.read_table(folder / "in").combine_chunks()["embedding"]
    return partial(fleetmeans.KMeans.from_centers(start).predict, column)


def _label(source, start, folder):
    model = fleetmeans.KMeans.from_centers(start)

    def label():
        fleetmeans.label(model, source, folder / "out", keep=["id"], progress=False)
        shutil.rmtree(folder / "out")

    return label


class Files(Call):
    JOBS = {
        "fit": _fit(),
        "fit_in_temporary_file": _fit(max_memory=100_000),
        "fit_sample": _sample,
        "predict": _predict,
        "predict_column": _predict_column,
        "label": _label,
    }
    params = list(JOBS), some([DENSE, TABLE])
    param_names = ["job", "case"]

    def setup(self, job, case):
        X, start = load(case)
        self.temporary = tempfile.TemporaryDirectory()
        folder = Path(self.temporary.name)
        write_embeddings(X, folder / "in")
        self.call = self.JOBS[job](fleetmeans.Parquet(folder / "in", "embedding"), start, folder)
        self.call()

    def teardown(self, job, case):
        self.temporary.cleanup()

    def time_job(self, job, case):
        self.call()
