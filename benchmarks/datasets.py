"""The data sets of the benchmark scripts. docs/performance.md gives their shapes and their credit.

Each comes with scikit-learn or with a Debian package, or is generated. If a package is missing, its
data set raises `MissingPackage`, which names the package.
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

#: The folder below which Debian's packages keep their data.
SHARE = Path("/usr/share")
#: Bytes before the first picture in a file of Fashion-MNIST.
FASHION_HEADER = 16
#: Words that a paragraph of a dictionary needs to count as a document.
LEAST_WORDS = 12


class MissingPackage(SystemExit):
    """A Debian package is not installed. Unless this is caught, the script ends with the advice."""


def _read(package, file):
    """Return the bytes of a file that a Debian package installs below `SHARE`."""
    path = SHARE / file
    if not path.is_file():
        raise MissingPackage(f"{path} is missing. Get it with `sudo apt install {package}`.")
    return path.read_bytes()


def digits():
    """Return scikit-learn's handwritten digits of 8 x 8 pixels."""
    return load_digits().data


def noise():
    """Return normally distributed rows. They have no clusters, so few distances can be skipped."""
    return np.random.default_rng(0).standard_normal((30_000, 256), np.float32)


def colors():
    """Return the red, green and blue of each pixel of a photo."""
    return load_sample_image("china.jpg").reshape(-1, 3).astype(np.float32) / 255


def patches(side=6, count=200_000, photo="china.jpg"):
    """Return `count` random squares of `side` x `side` color pixels from a photo."""
    squares = extract_patches_2d(
        load_sample_image(photo), (side, side), max_patches=count, random_state=0
    )
    return squares.reshape(len(squares), -1).astype(np.float32) / 255


def fashion():
    """Return the training pictures of Fashion-MNIST."""
    packed = _read("dataset-fashion-mnist", "datasets/fashion-mnist/train-images-idx3-ubyte.gz")
    pixels = np.frombuffer(gzip.decompress(packed), np.uint8, offset=FASHION_HEADER)
    return pixels.reshape(-1, 28 * 28).astype(np.float32) / 255


def _gloss_texts():
    texts = []
    for part_of_speech in "noun", "verb", "adj", "adv":
        lines = _read("wordnet-base", f"wordnet/data.{part_of_speech}").decode().splitlines()
        texts += [line.partition(" | ")[2] for line in lines if " | " in line]
    return texts


def glosses():
    """Return the TF-IDF of WordNet's glosses, which are its short definitions."""
    return TfidfVectorizer(stop_words="english", min_df=2).fit_transform(_gloss_texts())


def pages():
    """Return the TF-IDF of long texts, each of which is 20 glosses that follow one another."""
    texts = _gloss_texts()
    joined = [" ".join(texts[first : first + 20]) for first in range(0, len(texts), 20)]
    return TfidfVectorizer(stop_words="english", min_df=2).fit_transform(joined)


def topics(d, count):
    """Return `count` random rows of `glosses`, reduced to d features by SVD, with length one."""
    rows = shuffle(glosses(), n_samples=count, random_state=0).astype(np.float32)
    return normalize(TruncatedSVD(d, n_iter=2, random_state=0).fit_transform(rows))


def hashed_bigrams():
    """Return the TF-IDF of three dictionaries' paragraphs, with words and word pairs hashed."""
    paragraphs = []
    for name in "gcide", "foldoc", "jargon":
        packed = _read(f"dict-{name}", f"dictd/{name}.dict.dz")
        paragraphs += re.split(r"\n\s*\n", gzip.decompress(packed).decode(errors="replace"))
    distinct = dict.fromkeys(paragraphs)
    texts = [text for text in distinct if len(re.findall(r"\w\w+", text)) >= LEAST_WORDS]
    hasher = HashingVectorizer(ngram_range=(1, 2), norm=None, dtype="float32")
    return TfidfTransformer().fit_transform(hasher.transform(texts))
