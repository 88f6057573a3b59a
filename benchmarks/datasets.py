"""Real data that comes with scikit-learn or with Debian.

`fashion` needs the package dataset-fashion-mnist, and `glosses` wordnet-base. `paragraphs` reads
dict-gcide, dict-foldoc, dict-jargon, linux-doc-6.1, python3.11-doc and perl-doc, where they are
installed or below another root into which they were unpacked.
"""

import gzip
import re
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits, load_sample_image
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils import shuffle

PARAGRAPH_FILES = [
    "usr/share/dictd/gcide.dict.dz",
    "usr/share/dictd/foldoc.dict.dz",
    "usr/share/dictd/jargon.dict.dz",
    "usr/share/doc/*/html/_sources/**/*.txt",
    "usr/share/perl/*/pod/*.pod",
]
LEAST_WORDS = 12


def digits():
    return load_digits().data


def noise():
    """Return rows without any clusters, on which bounds and heads gain nothing."""
    return np.random.default_rng(0).standard_normal((30_000, 256), np.float32)


def colors():
    return load_sample_image("china.jpg").reshape(-1, 3).astype(np.float32) / 255


def patches(side=6, count=200_000, photo="china.jpg"):
    cut = extract_patches_2d(
        load_sample_image(photo), (side, side), max_patches=count, random_state=0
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


def topics(d, count):
    """Return some glosses as unit vectors of d latent topics, of which none stands out."""
    rows = shuffle(glosses(), n_samples=count, random_state=0).astype(np.float32)
    return normalize(TruncatedSVD(d, n_iter=2, random_state=0).fit_transform(rows))


def paragraphs(root="/"):
    """Return the different paragraphs of at least twelve words."""
    found = {}
    for path in (path for pattern in PARAGRAPH_FILES for path in sorted(Path(root).glob(pattern))):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".dz" else path.read_bytes()
        for paragraph in re.split(r"\n\s*\n", data.decode(errors="replace")):
            if len(re.findall(r"\w\w+", paragraph)) >= LEAST_WORDS:
                found[paragraph] = None
    if not found:
        raise FileNotFoundError(f"none of Debian's dictionaries or manuals is below {root}")
    return list(found)


def hashed_bigrams(root="/"):
    """Return their TF-IDF, of words and pairs of words hashed into 2^20 columns."""
    hasher = HashingVectorizer(ngram_range=(1, 2), norm=None, dtype="float32")
    return TfidfTransformer().fit_transform(hasher.transform(paragraphs(root)))
