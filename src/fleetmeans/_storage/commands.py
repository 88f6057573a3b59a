"""The commands `fit` and `label` of `python -m fleetmeans`, which work from files to files."""

import argparse
import sys
from pathlib import Path
from typing import Any

from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans._sources.parquet import Parquet
from fleetmeans._storage import labeling
from fleetmeans._storage.storage import load, save


def fit(paths: list[str], columns: list[str], model: Path, quiet: bool, **parameters: Any) -> None:
    """Fit KMeans to the rows of Parquet files, and save the model."""
    # Both are found out before the work, which may take hours.
    if model.exists():
        raise ValueError(f"{model} exists already. Choose another name, or delete it.")
    if not model.parent.is_dir():
        raise ValueError(f"The folder of {model} does not exist.")
    source = Parquet(paths, columns)
    fitted = KMeans(progress=not quiet, **parameters).fit(source)
    save(fitted.set_params(progress=False), model, labels=False)
    if not quiet:
        print(
            f"Saved {model}: {source.n_rows:,} rows, inertia {fitted.inertia_:.6g}", file=sys.stderr
        )


def label(
    paths: list[str], columns: list[str], model: Path, quiet: bool, output: str, keep: list[str]
) -> None:
    """Write each row's cluster and distance to a folder of Parquet files, or resume that."""
    labeling.label(load(model), Parquet(paths, columns), output, keep, progress=not quiet)


def _add_common_arguments(parser: argparse.ArgumentParser, model_help: str) -> None:
    """Add the arguments that both commands have."""
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a Parquet file or a folder")
    parser.add_argument(
        "--columns", nargs="+", required=True, help="one column of vectors, or some of numbers"
    )
    parser.add_argument("--model", type=Path, required=True, metavar="FILE", help=model_help)
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `fit`. Those for the model have the names of its parameters."""
    _add_common_arguments(parser, "the model file to write")
    parser.add_argument("-k", "--n-clusters", type=int, required=True, metavar="K")
    parser.add_argument("--metric", choices=["euclidean", "cosine"], default="euclidean")
    parser.add_argument("--max-samples", type=int, metavar="ROWS", help="train on so many rows")
    parser.add_argument("--max-iter", type=int, default=KMeans().max_iter, metavar="N")
    parser.add_argument("--max-memory", type=int, metavar="BYTES")
    parser.add_argument("--random-state", type=int, metavar="SEED")


def add_label_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `label`."""
    _add_common_arguments(parser, "the model file to read")
    parser.add_argument("--output", required=True, metavar="FOLDER", help="where the labels go")
    parser.add_argument("--keep", nargs="+", default=[], metavar="COLUMN", help="columns to copy")
