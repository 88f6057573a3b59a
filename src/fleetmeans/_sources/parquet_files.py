"""Finding Parquet files and reading their batches, by pyarrow. Errors name the file."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet

from fleetmeans.engine import tuning
from fleetmeans.engine.runtime.tasks import each_on_a_thread

#: Threads that read the files' footers. They mostly wait, for a disk or a network.
FOOTER_THREADS = 8
#: Bytes that are fetched from a file at a time. Without a limit, pyarrow takes a whole row group.
BUFFER_BYTES = 1 << 20


class Location(NamedTuple):
    """A path on one of pyarrow's filesystems."""

    filesystem: Any
    path: str


def locate(path: str | os.PathLike[str], filesystem: Any = None) -> Location:
    """Return where a path on `filesystem` is. Without one, it is a local path or a URI."""
    text = os.fspath(path)
    if filesystem is not None:
        return Location(filesystem, text)
    if "://" in text:
        return Location(*pyarrow.fs.FileSystem.from_uri(text))
    absolute = os.path.realpath(os.path.expanduser(text))
    return Location(pyarrow.fs.LocalFileSystem(), absolute.replace(os.sep, "/"))


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Within the `with`, turn pyarrow's complaints about a file's contents into a `ValueError`."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        is_systems = isinstance(error, MemoryError) or getattr(error, "errno", None)
        if is_systems:
            error.add_note(f"While reading {path}.")
            raise
        raise ValueError(
            f"{path} cannot be read: it is cut, damaged or no Parquet file. {error}"
        ) from None


def _stamp(location: Location) -> tuple[int | None, int | None]:
    """Return a file's size and the time of its last change. Each is None if it is unknown."""
    info = location.filesystem.get_file_info(location.path)
    return info.size, info.mtime_ns


def _footer_digest(metadata: Any) -> str:
    """Return the SHA-256 of a file's footer, which has the size and the range of each column."""
    footer = pa.BufferOutputStream()
    metadata.write_metadata_file(footer)
    return hashlib.sha256(footer.getvalue()).hexdigest()


class RowGroups(NamedTuple):
    """Consecutive row groups of a file, which are the parts that Parquet can read on their own."""

    numbers: list[int]
    first_row: int  # its number in the file


class ParquetFile(NamedTuple):
    """A file that has rows, as it was when it was found."""

    location: Location
    schema: Any
    group_rows: list[int]  # the rows in each row group
    row_bytes: float  # about what the wanted columns of one row take, once decoded
    stamp: tuple[int | None, int | None]
    digest: str  # of its footer

    @property
    def path(self) -> str:
        """The file's path on its filesystem."""
        return self.location.path

    @property
    def rows(self) -> int:
        """The number of rows."""
        return sum(self.group_rows)

    @property
    def version(self) -> str:
        """Text that all but certainly differs once the file has been changed."""
        size, changed = self.stamp
        return f"{size} {changed} {self.digest}"

    @property
    def batch_rows(self) -> int:
        """The number of rows to decode at a time."""
        return max(int(tuning.PIECE_BYTES / self.row_bytes), 1)

    def runs(self) -> Iterator[RowGroups]:
        """Yield all row groups, in runs that are each about as much as a thread reads ahead."""
        most_rows = tuning.PIECES_AHEAD * self.batch_rows
        run = RowGroups([], 0)
        end = 0
        for number, rows in enumerate(self.group_rows):
            if run.numbers and end + rows - run.first_row > most_rows:
                yield run
                run = RowGroups([], end)
            run.numbers.append(number)
            end += rows
        yield run

    def _changed(self) -> ValueError:
        """Return the error for a file that is no longer the one that was found."""
        return ValueError(
            f"{self.path} has been changed or removed since the source was made. A source must "
            "give the same rows each time that it is read."
        )

    def _check_stamp(self) -> None:
        """Refuse the file if its size or its time has changed."""
        if _stamp(self.location) != self.stamp:
            raise self._changed()

    def batches(self, run: RowGroups, columns: Sequence[str]) -> Iterator[Any]:
        """Yield some columns of a run as Arrow record batches, or refuse a changed file."""
        self._check_stamp()
        with naming(self.path), self.location.filesystem.open_input_file(self.path) as stream:
            reader = pyarrow.parquet.ParquetFile(
                stream, buffer_size=BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            if _footer_digest(reader.metadata) != self.digest:
                raise self._changed()
            batches = reader.iter_batches(self.batch_rows, run.numbers, columns, use_threads=False)
            for batch in batches:
                self._check_stamp()
                yield batch
                del batch


def _row_bytes(metadata: Any, columns: Sequence[str]) -> float:
    """Return about the bytes that some columns of a row take, judging by the first row group."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    group = next(group for group in groups if group.num_rows)
    prefixes = tuple(f"{name}." for name in columns)  # of the values within a column of lists
    total = 0
    for stored in map(group.column, range(group.num_columns)):
        if f"{stored.path_in_schema}.".startswith(prefixes):
            value_bytes = 8 if stored.physical_type in ("DOUBLE", "INT64") else 4
            total += stored.num_values * value_bytes
    return max(total / group.num_rows, 1)


def _inspect(location: Location, columns: Sequence[str]) -> ParquetFile | None:
    """Return what a file's footer tells, or None if the file has no bytes or no rows."""
    stamp = _stamp(location)
    size, _ = stamp
    if size == 0:
        return None
    with naming(location.path), location.filesystem.open_input_file(location.path) as stream:
        reader = pyarrow.parquet.ParquetFile(stream)
        metadata = reader.metadata
        if not metadata.num_rows:
            return None
        group_rows = [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)]
        row_bytes = _row_bytes(metadata, columns)
        digest = _footer_digest(metadata)
        return ParquetFile(location, reader.schema_arrow, group_rows, row_bytes, stamp, digest)


def find_files(places: Iterable[Location], columns: Sequence[str]) -> list[ParquetFile]:
    """Return the files that have rows, among some files and in some folders and their subfolders.

    A folder's files are in the order of their paths. Those that begin with "." or "_" are left out.
    """
    locations = []
    for filesystem, path in places:
        try:
            # With a schema of its own, a dataset opens no file.
            dataset = pyarrow.dataset.dataset(path, pa.schema([]), "parquet", filesystem)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"There is no file or folder {path}. Patterns such as * are not expanded."
            ) from None
        locations += [Location(dataset.filesystem, file) for file in sorted(dataset.files)]
    if not locations:
        raise ValueError("The paths given to Parquet hold no file.")
    files = each_on_a_thread(lambda one: _inspect(one, columns), locations, FOOTER_THREADS)
    return [file for file in files if file is not None]
