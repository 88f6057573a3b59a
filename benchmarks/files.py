"""Time the whole job from Parquet files to files of clusters, beside faiss and the code around it.

    python -m benchmarks.files

It needs faiss-cpu, and 1 GB of temporary files. The error is the mean of 1 - cosine over all rows.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fleetmeans
from benchmarks import datasets
from benchmarks.asv_suite.files import write_embeddings
from benchmarks.versus import BLAS_PINS

K = 1000
SAMPLE = 256_000


def with_fleetmeans(folder, output):
    source = fleetmeans.Parquet(folder, "embedding")
    model = fleetmeans.KMeans(K, metric="cosine", max_samples=SAMPLE, random_state=0)
    fleetmeans.label(model.fit(source), source, output, keep=["id"], progress=False)


def with_faiss(folder, output, iterations):
    """Read each file for its share of the sample, train, and read each again to label it."""
    import faiss

    def read(file):
        table = pq.read_table(file)
        vectors = table["embedding"].combine_chunks().flatten().to_numpy()
        return table["id"], vectors.reshape(len(table), -1)

    def directions(rows):
        rows = rows.copy()
        faiss.normalize_L2(rows)
        return rows

    files = sorted(folder.iterdir())
    rng = np.random.default_rng(0)
    share = SAMPLE // len(files)
    sample = np.concatenate([rng.choice(read(file)[1], share, replace=False) for file in files])
    model = faiss.Kmeans(sample.shape[1], K, niter=iterations, spherical=True)
    model.train(directions(sample))
    output.mkdir()
    for file in files:
        ids, rows = read(file)
        cosines, labels = model.index.search(directions(rows), 1)
        columns = {"id": ids, "cluster": labels[:, 0], "distance": 1 - cosines[:, 0]}
        pq.write_table(pa.table(columns), output / file.name)


JOBS = {
    "fleetmeans": with_fleetmeans,
    "faiss, its default of 25 iterations": partial(with_faiss, iterations=25),
}


def main():
    if any(name in os.environ for name in BLAS_PINS):
        sys.exit(f"Unset {' and '.join(BLAS_PINS)}, which slow other libraries.")
    X = datasets.patches(side=10, count=260_000)
    X = np.concatenate([X, datasets.patches(side=10, count=260_000, photo="flower.jpg")])
    X = np.random.default_rng(0).permutation(X - X.mean(axis=0))
    fleetmeans.KMeans(K, metric="cosine", max_iter=5).fit(X[:20_000])  # loads the kernels
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_embeddings(X, folder / "in", files=20)
        for number, (title, job) in enumerate(JOBS.items()):
            output = folder / f"out-{number}"
            began = time.perf_counter()
            job(folder / "in", output)
            seconds = time.perf_counter() - began
            error = pq.read_table(output)["distance"].to_numpy().mean()
            print(f"| {title} | {seconds:.1f} s | {error:.5f} |", flush=True)


if __name__ == "__main__":
    main()
