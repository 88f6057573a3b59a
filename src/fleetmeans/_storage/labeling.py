"""Labeling a source into a folder of Parquet files. pyarrow is imported only by a call."""

import collections
import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sklearn.utils.validation import check_is_fitted

from fleetmeans._common.parameters import checked
from fleetmeans._common.progress import Bar
from fleetmeans._common.sources import is_source, refuse_source
from fleetmeans._families.constrained import KMeansConstrained
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._sources.parquet import Batch, Parquet
from fleetmeans._sources.pieces import CheckedPieces, Piece, batch_as_piece
from fleetmeans.engine.data.matrices import row_hashes
from fleetmeans_kernels.runtime.jit import Array

if TYPE_CHECKING:
    from fleetmeans._sources.parquet_files import Location, ParquetFile

#: The columns that every file of labels ends with.
RESULTS = "cluster", "distance"


def _job_digest(model: BaseKMeans, columns: Sequence[str], keep: Sequence[str]) -> str:
    """Return what differs for another model or other columns, and is the same after `load`."""
    facts = type(model).__name__, model.metric, list(columns), list(keep)
    digest = hashlib.sha256(json.dumps(facts).encode())
    digest.update(row_hashes(model._centers).tobytes())
    return digest.hexdigest()


def _labels_and_distances(model: BaseKMeans, piece: Piece) -> tuple[Array, Array]:
    """Return the rows' labels, and their distances to those centers in the units of `transform`."""
    data = model._as_dataset(piece)
    labels, squares = model._label(data, with_distances=True)
    return labels, data.metric.from_squares(squares)


def _distinct_names(files: Sequence["ParquetFile"]) -> list[str]:
    """Return each file's path, with a count after it where the source has that file again."""
    seen = collections.Counter[str]()
    names = []
    for file in files:
        seen[file.path] += 1
        names.append(file.path if seen[file.path] == 1 else f"{file.path} ({seen[file.path]})")
    return names


def _refuse_folder_within(source: Parquet, folder: "Location") -> None:
    """Refuse a folder whose files would be taken for rows when the source is next made."""
    for place in source._places:
        top = place.path.rstrip("/") + "/"
        within = f"{folder.path}/"
        is_hidden = any(part.startswith((".", "_")) for part in within[len(top) :].split("/"))
        if place.filesystem == folder.filesystem and within.startswith(top) and not is_hidden:
            raise ValueError(f"{folder.path} lies within the source. Choose a folder beside it.")


def _label_files(
    model: BaseKMeans, source: Parquet, place: "Location", keep: Sequence[str], bar: Bar
) -> None:
    """Write the labels of each file of a source that has none in the folder yet."""
    from fleetmeans._storage.label_folder import LabelFolder, output_schema, output_table

    _refuse_folder_within(source, place)
    files = source._files
    schema = output_schema(files, keep)
    folder = LabelFolder(place, _job_digest(model, source._columns.names, keep), schema)
    names = _distinct_names(files)
    folder.check_all_from(names)
    pending = [at for at, file in enumerate(files) if not folder.has(names[at], file.version)]
    bar.stage("Labeling", sum(files[at].rows for at in pending))

    def tables(batches: Iterator[Batch], rows: int) -> Iterator[Any]:
        """Yield the output for the next `rows` rows, which are one file."""
        while rows:
            batch = next(batches)
            piece = batch_as_piece(model, source, batch, reset=False)
            labels, distances = _labels_and_distances(model, piece)
            yield output_table(schema, labels, distances, batch.others, batch.path)
            rows -= len(labels)
            bar.advance(len(labels))

    reading = source._batches([files[at] for at in pending], keep, model.n_threads)
    with contextlib.closing(reading) as batches:
        for at in pending:
            folder.write(at, names[at], files[at].version, tables(batches, files[at].rows))


def _label_chunks(model: BaseKMeans, source: Any, place: "Location", bar: Bar) -> None:
    """Write the labels of each chunk that has none in the folder yet. All chunks are loaded."""
    from fleetmeans._storage.label_folder import LabelFolder, output_schema, output_table

    schema = output_schema([], [])
    folder = LabelFolder(place, _job_digest(model, [], []), schema)
    bar.stage("Labeling", None)
    names = list[str]()
    for piece in CheckedPieces(model, source, reset=False):
        name = f"chunk {len(names)}"
        version = hashlib.sha256(row_hashes(piece.matrix).tobytes()).hexdigest()
        if not folder.has(name, version):
            table = output_table(schema, *_labels_and_distances(model, piece), None, name)
            folder.write(len(names), name, version, [table])
        names.append(name)
        bar.advance(piece.matrix.shape[0])
        del piece
    folder.check_all_from(names)


def _check_model(model: Any) -> None:
    """Refuse a model that cannot label a piece of rows without seeing the others."""
    if not isinstance(model, BaseKMeans):
        raise ValueError(f"label takes a K-Means estimator of fleetmeans, not {type(model)}.")
    check_is_fitted(model)
    if isinstance(model, KMeansConstrained) and model._has_bounds:
        raise ValueError(
            "Under bounds on the sizes, a label depends on all rows. Call `predict(source)`, or "
            "for the nearest centers `set_params(size_min=None, size_max=None)` first."
        )


def label(
    model: BaseKMeans,
    source: Any,
    folder: str | os.PathLike[str],
    keep: str | Sequence[str] = (),
    *,
    progress: bool = True,
) -> None:
    """Write each row's cluster and its distance from that center to Parquet files.

    It needs the `parquet` extra. The folder gets one file for each file or chunk of the source,
    with the same rows in the same order. Its columns are those to `keep`, then "cluster" as from
    `predict`, and "distance" in the units of `transform`. Only a few pieces are in memory at once.

    A file appears whole or not at all. If the folder has some of the files already, only the others
    are written, so the same call resumes a killed run or adds a source's new files. Nothing is
    overwritten: a folder with any other ".parquet" file directly in it is refused.

    Parameters
    ----------
    model : a fitted K-Means estimator
        `KMeansConstrained` must have no bounds.
    source : Parquet, Chunks or another source
        The rows.
    folder : str or path
        A local folder or a URI. It is made if need be.
    keep : str or list of str, default=()
        Columns of a `Parquet` source to copy, such as an id. A name may also be that of a folder
        `name=value` above the files, and then gives a column of text.
    progress : bool, default=True
        Show a tqdm bar.
    """
    from fleetmeans._sources.parquet_files import locate  # the "parquet" extra

    _check_model(model)
    if not is_source(source):
        refuse_source(source)
        raise ValueError("label takes a source, such as Parquet. For a matrix, use `nearest`.")
    names = [keep] if isinstance(keep, str) else list(keep)
    if len({*names, *RESULTS}) < len(names) + len(RESULTS):
        raise ValueError(f"keep must be different names, other than {RESULTS}. Got {keep!r}.")
    if names and not isinstance(source, Parquet):
        raise ValueError("Only a Parquet source has columns to keep.")
    light = model._for_predicting()  # which edits by other threads do not reach
    with Bar(checked("label", "progress", progress)) as bar:
        if isinstance(source, Parquet):
            _label_files(light, source, locate(folder), names, bar)
        else:
            _label_chunks(light, source, locate(folder), bar)
