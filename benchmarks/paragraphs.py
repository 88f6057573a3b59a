"""A real corpus for big text: the paragraphs of Debian's dictionaries and documentation.

It reads the packages dict-gcide, dict-foldoc, dict-jargon, linux-doc-6.1, python3.11-doc and
perl-doc, where they are installed or below another root into which they were unpacked.
"""

import gzip
import re
from pathlib import Path

from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

FILES = [
    "usr/share/dictd/gcide.dict.dz",
    "usr/share/dictd/foldoc.dict.dz",
    "usr/share/dictd/jargon.dict.dz",
    "usr/share/doc/*/html/_sources/**/*.txt",
    "usr/share/perl/*/pod/*.pod",
]
LEAST_WORDS = 12


def paragraphs(root="/"):
    """Return the different paragraphs of at least twelve words."""
    found = {}
    for path in (path for pattern in FILES for path in sorted(Path(root).glob(pattern))):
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
