"""Time fleetmeans beside scikit-learn and the installed peers, and write the docs' table and chart.

    python -m benchmarks.versus [--dry-run] [word ...]

The data comes with scikit-learn and with Debian's dataset-fashion-mnist and wordnet-base; a set
that is not installed is left out. Every library runs in a process of its own, on all cores, after a
warm-up, and its best run in three seconds counts. Each does 25 iterations on all rows.
"""

import argparse
import gzip
import importlib
import importlib.util
import multiprocessing
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.feature_extraction.text import TfidfVectorizer

DOCS = Path(__file__).parents[1] / "docs"
STEPS = 25


def colors():
    return load_sample_image("china.jpg").reshape(-1, 3).astype(np.float32) / 255


def patches():
    cut = extract_patches_2d(
        load_sample_image("china.jpg"), (6, 6), max_patches=200_000, random_state=0
    )
    return cut.reshape(len(cut), -1).astype(np.float32) / 255


def fashion():
    packed = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz").read_bytes()
    return (
        np.frombuffer(gzip.decompress(packed), np.uint8, offset=16)
        .reshape(-1, 784)
        .astype(np.float32)
        / 255
    )


def glosses():
    files = [Path(f"/usr/share/wordnet/data.{part}") for part in ("noun", "verb", "adj", "adv")]
    texts = [
        line.partition(" | ")[2]
        for file in files
        for line in file.read_text().splitlines()
        if " | " in line
    ]
    return TfidfVectorizer(stop_words="english", min_df=2).fit_transform(texts)


WORKLOADS = [
    (colors, 64),
    (patches, 16),
    (patches, 512),
    (fashion, 10),
    (fashion, 256),
    (glosses, 20),
    (glosses, 100),
]


def like_sklearn(module):
    def prepare(X, start):
        model = importlib.import_module(module).KMeans(
            len(start), init=start, n_init=1, max_iter=STEPS, tol=0
        )
        return lambda: model.fit(X)

    return prepare


def with_faiss(X, start):
    import faiss

    def run():
        model = faiss.Kmeans(X.shape[1], len(start), niter=STEPS, max_points_per_centroid=len(X))
        model.train(X, init_centroids=start)
        model.assign(X)

    return run


def with_superkmeans(X, start):
    from superkmeans import SuperKMeans

    options = {
        "iters": STEPS,
        "early_termination": False,
        "hierarchical": False,
        "sampling_fraction": 1.0,
        "max_points_per_cluster": len(X),
    }
    return lambda: SuperKMeans(len(start), X.shape[1], **options).train(X)


def with_sparsekmeans(X, start):
    from sparsekmeans import LloydKmeans

    return lambda: LloydKmeans(n_clusters=len(start), max_iter=STEPS, tol=0, random_state=0).fit(X)


#: Each library's package, the forms that it takes, and how it is called. The last two choose their
#: own start.
LIBRARIES = {
    "fleetmeans": ("fleetmeans", "dense sparse", like_sklearn("fleetmeans")),
    "scikit-learn": ("sklearn", "dense sparse", like_sklearn("sklearn.cluster")),
    "scikit-learn-intelex": ("sklearnex", "dense sparse", like_sklearn("sklearnex.cluster")),
    "faiss": ("faiss", "dense", with_faiss),
    "SuperKMeans": ("superkmeans", "dense", with_superkmeans),
    "sparsekmeans": ("sparsekmeans", "sparse", with_sparsekmeans),
}


def seconds(library, X, start):
    warnings.simplefilter("ignore")
    prepare, times = LIBRARIES[library][2], []
    prepare(X[:5000], start[:8])()
    run = prepare(X, start)
    while sum(times) < 3 or len(times) < 1 + (library == "fleetmeans"):  # its first run may compile
        begin = time.perf_counter()
        run()
        times.append(time.perf_counter() - begin)
    return min(times)


def measure(X, k, libraries):
    rows = X[np.random.default_rng(0).choice(X.shape[0], 2 * k, replace=False)]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    start, times = rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])[:k]], {}
    for library in libraries:
        if ("sparse" if sparse.issparse(X) else "dense") in LIBRARIES[library][1]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                times[library] = process.submit(seconds, library, X, start).result()
    return times


def draw_chart(results):
    _, ax = plt.subplots(figsize=(7.5, 0.4 * len(results) + 0.8), layout="constrained")
    leads = [times["scikit-learn"] / times["fleetmeans"] for times in results.values()]
    ax.bar_label(ax.barh(list(results), leads), fmt="%.1fx", padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(
        xlabel=f"times as fast as scikit-learn, for {STEPS} iterations", xlim=(0, 1.12 * max(leads))
    )
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    plt.savefig(DOCS / "images" / "speed.png", dpi=100)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "words", nargs="*", default=[""], help="run the data sets that are named so"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the table, and write nothing")
    args = parser.parse_args()
    libraries, results = (
        [name for name, (package, *_) in LIBRARIES.items() if importlib.util.find_spec(package)],
        {},
    )
    lines = [f"| Data | {' | '.join(libraries)} |", "|---" * (1 + len(libraries)) + "|"]
    for make, k in WORKLOADS:
        if not any(word in make.__name__ for word in args.words):
            continue
        try:
            X = make()
        except FileNotFoundError as error:
            print(f"Leaving out {make.__name__}: {error}")
            continue
        name = f"{make.__name__}, {X.shape[0]:,} x {X.shape[1]:,}, k={k}"
        results[name] = times = measure(X, k, libraries)
        leads = [
            f"{times[other] / times['fleetmeans']:.1f}x" if other in times else ""
            for other in libraries[1:]
        ]
        lines.append(f"| {name} | {times['fleetmeans']:.3f} s | {' | '.join(leads)} |")
        print(lines[-1], flush=True)
    if not args.dry_run:
        page, table = DOCS / "performance.md", "\n".join(lines)
        page.write_text(
            re.sub("(?s)(?<=<!-- versus -->\n).*?(?=<!-- end -->)", table + "\n", page.read_text())
        )
        draw_chart(results)


if __name__ == "__main__":
    main()
