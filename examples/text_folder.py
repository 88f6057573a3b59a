"""From a folder of text files to named clusters, with one chunk of them in memory at a time.

python examples/text_folder.py FOLDER K
"""

import random
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.pipeline import make_pipeline

from fleetmeans import Chunks, KMeans, top_terms


def read(paths):
    return [path.read_text("utf-8", errors="replace") for path in paths]


def main(folder, k, chunk_files=20_000):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    # One sample gives the terms their IDF weights, and the hashed columns their names.
    sample = read(random.Random(0).sample(paths, min(chunk_files, len(paths))))
    hasher = HashingVectorizer(
        stop_words="english", norm=None, alternate_sign=False, dtype=np.float32
    )
    vectorizer = make_pipeline(hasher, TfidfTransformer(sublinear_tf=True)).fit(sample)

    # A fit reads its source in every iteration, so each chunk is vectorized once and stored.
    with tempfile.TemporaryDirectory() as scratch:
        chunks = []
        for first in range(0, len(paths), chunk_files):
            chunks.append(Path(scratch, f"{first}.npz"))
            rows = vectorizer.transform(read(paths[first : first + chunk_files]))
            sparse.save_npz(chunks[-1], rows, compressed=False)
        model = KMeans(k, metric="cosine", n_init=3, random_state=0)
        model.fit(Chunks(chunks, sparse.load_npz))

    names = top_terms(model, vectorizer, n_terms=6, texts=sample)
    for size, words in zip(np.bincount(model.labels_), names, strict=True):
        print(f"{size:7,} files:", *words)
    return dict(zip(paths, model.labels_, strict=True)), names


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
