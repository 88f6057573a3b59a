"""Save a model, load it elsewhere, and answer requests."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_digits

import fleetmeans


def main(folder):
    X = load_digits().data
    model = fleetmeans.KMeans(10, random_state=0).fit(X)
    fleetmeans.save(model, Path(folder, "digits.npz"))

    assign = fleetmeans.load(Path(folder, "digits.npz")).predictor()
    clusters, distances = assign.nearest(X[:1], 3)
    print(f"cluster {assign(X[:1])[0]}; nearest: {clusters[0]} at {distances[0].round(1)}")
    return model.labels_, assign(X)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
