"""A folder of labels: one Parquet file for each file or chunk of a source.

Each file has a *receipt* in its footer, which says what it was made of. A later run reads the
receipts to see what is done.
"""

import contextlib
import json
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet

from fleetmeans._sources.parquet_columns import column_type
from fleetmeans._sources.parquet_files import Location, ParquetFile, naming
from fleetmeans_kernels.runtime.jit import Array

#: The key of the receipt among a file's metadata.
RECEIPT_KEY = b"fleetmeans"
#: The characters of a job's digest that are in the names of its files.
NAMED_DIGITS = 8


class Receipt(NamedTuple):
    """What one file of labels was made of."""

    job: str  # a digest of the model and of the columns
    name: str  # of the source's file or chunk
    version: str  # differs if that file or chunk has changed
    types: dict[str, str]  # of the columns, which readers need to be the same in all files


def _partition_value(path: str, name: str) -> str | None:
    """Return the value that a folder `name=value` gives the files below it, or None."""
    partitioning = pyarrow.dataset.HivePartitioning(pa.schema([(name, pa.string())]))
    return pyarrow.dataset.get_partition_keys(partitioning.parse(path)).get(name)


def _kept_type(file: ParquetFile, name: str) -> Any:
    """Return the type of a column to keep: its own in the file, or text if a folder has it."""
    is_in_path = name not in file.schema.names and f"/{name}=" in file.path
    return pa.string() if is_in_path else column_type(file, name)


def output_schema(files: Sequence[ParquetFile], keep: Sequence[str]) -> Any:
    """Return the columns of all output: those to `keep`, in types for all files, and the labels."""
    schema = pa.schema([(name, pa.null()) for name in keep])
    for file in files:
        own = pa.schema([(name, _kept_type(file, name)) for name in keep])
        try:
            schema = pa.unify_schemas([schema, own], promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(
                f"A column to keep has another type in {file.path} than before. {error}"
            ) from None
    return pa.schema([*schema, ("cluster", pa.int32()), ("distance", pa.float64())])


def output_table(schema: Any, labels: Array, distances: Array, kept: Any, path: str) -> Any:
    """Return some rows of output. `kept` has the columns that their file, `path`, has itself."""
    columns = []
    for name in schema.names[:-2]:
        if name in kept.schema.names:
            columns.append(kept.column(name))
        else:
            columns.append(
                pa.repeat(pa.scalar(_partition_value(path, name), "string"), len(labels))
            )
    try:
        return pa.table([*columns, labels, distances], schema.names).cast(schema)
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"A column to keep has a value in {path} that its type in other files cannot hold. "
            f"{error}"
        ) from None


class LabelFolder:
    """The folder for the files of one job and `schema`. Any other Parquet file is refused."""

    def __init__(self, location: Location, job: str, schema: Any) -> None:
        self._schema = schema
        self._types = {field.name: str(field.type) for field in schema}
        self._filesystem, self._path = location
        self._job = job
        self._tag = job[:NAMED_DIGITS]
        #: By the name of each file or chunk that is done, the path of its output and its receipt.
        self._done = dict[str, tuple[str, Receipt]]()
        if self._filesystem.get_file_info(self._path).is_file:
            raise ValueError(f"{self._path} is a file, but label writes a folder.")
        selector = pyarrow.fs.FileSelector(self._path, allow_not_found=True)
        entries = [one for one in self._filesystem.get_file_info(selector) if one.is_file]
        self._names = {entry.base_name for entry in entries}
        for entry in entries:
            if entry.extension == "parquet" and not entry.base_name.startswith((".", "_")):
                receipt = self._own_receipt(entry.path)
                self._done[receipt.name] = entry.path, receipt
        self._filesystem.create_dir(self._path)
        for entry in entries:
            if entry.base_name.startswith(f".{self._tag}-") and entry.extension == "tmp":
                self._filesystem.delete_file(entry.path)  # left by a run that was killed

    def _own_receipt(self, path: str) -> Receipt:
        """Return the receipt in a file, or refuse a file that this job has not written."""
        with naming(path), self._filesystem.open_input_file(path) as stream:
            metadata = pyarrow.parquet.read_metadata(stream).metadata or {}
        if RECEIPT_KEY not in metadata:
            raise ValueError(f"{path} was not written by label. Choose a folder of its own.")
        receipt = Receipt(**json.loads(metadata[RECEIPT_KEY]))
        if receipt.job != self._job:
            raise ValueError(
                f"{path} has the labels of another model, or other columns. Choose another folder, "
                "or delete that one."
            )
        for name, wanted in self._types.items():
            if receipt.types[name] != wanted:
                raise ValueError(
                    f"Column {name!r} now needs the type {wanted}, but {path} has it as "
                    f"{receipt.types[name]}. Choose another folder, or delete that one."
                )
        return receipt

    def check_all_from(self, names: Iterable[str]) -> None:
        """Refuse the folder if it has labels for anything but the named files or chunks."""
        for name in sorted(self._done.keys() - set(names)):
            path, _ = self._done[name]
            raise ValueError(
                f"{path} has the labels of {name}, which is not in this source. Choose another "
                "folder, or delete that file."
            )

    def has(self, name: str, version: str) -> bool:
        """Tell whether a file or a chunk is done. Refuse one that has changed since."""
        if name not in self._done:
            return False
        path, receipt = self._done[name]
        if receipt.version != version:
            raise ValueError(
                f"{name} has changed since it was labeled. Delete {path} to label it again."
            )
        return True

    def _free_name(self, number: int) -> str:
        """Return the name for the output of this number, or for the next number that is free."""
        while (name := f"part-{number:06}-{self._tag}.parquet") in self._names:
            number += 1
        return name

    def _write_draft(
        self, draft: str, tables: Iterable[Any], metadata: Mapping[bytes, str]
    ) -> None:
        """Write some tables and a file's metadata to the path `draft`, and on to the disk."""
        schema = self._schema
        # Numbers other than the clusters, such as ids, seldom repeat. Trying a dictionary is slow.
        repeating = [one.name for one in schema if not pa.types.is_primitive(one.type)]
        repeating.append("cluster")
        with (
            self._filesystem.open_output_stream(draft) as stream,
            pyarrow.parquet.ParquetWriter(stream, schema, use_dictionary=repeating) as writer,
        ):
            for table in tables:
                writer.write_table(table)
            writer.add_key_value_metadata(metadata)
        if isinstance(self._filesystem, pyarrow.fs.LocalFileSystem):
            with open(draft, "r+b") as file:
                os.fsync(file.fileno())

    def write(self, number: int, name: str, version: str, tables: Iterable[Any]) -> None:
        """Write the output for the source's file or chunk of this `number`, whole or not at all."""
        receipt = Receipt(self._job, name, version, self._types)
        own_name = self._free_name(number)
        path = f"{self._path}/{own_name}"
        draft = f"{self._path}/.{self._tag}-{uuid.uuid4().hex}.tmp"  # which readers pass over
        try:
            self._write_draft(draft, tables, {RECEIPT_KEY: json.dumps(receipt._asdict())})
            self._filesystem.move(draft, path)
        except BaseException as error:
            with contextlib.suppress(OSError):
                self._filesystem.delete_file(draft)
            if isinstance(error, OSError) and error.errno:
                message = f"{path} was not written. {error.strerror}"
                raise OSError(error.errno, message) from error
            raise
        self._names.add(own_name)
        self._done[name] = path, receipt
