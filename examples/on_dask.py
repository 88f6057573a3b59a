"""Cluster rows that stay on Dask's workers. Needs the "dask" extra."""

import dask.array as da
from dask.distributed import Client

from fleetmeans import KMeans


def main():
    rng = da.random.default_rng(0)
    groups = da.arange(100_000, chunks=25_000)[:, None] % 8
    X = (rng.standard_normal((100_000, 16), chunks=(25_000, 16)) + 10 * groups).persist()

    model = KMeans(8, random_state=0).fit(X)
    sizes = da.bincount(model.labels_, minlength=8).compute()  # the labels are lazy too
    print("cluster sizes:", sizes)
    return sizes


if __name__ == "__main__":
    with Client(n_workers=2, dashboard_address=None):
        main()
