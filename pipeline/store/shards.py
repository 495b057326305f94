"""A long Arrow table as a row of IPC files, read by range through memory maps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.store.mirror import fetched, size_of


def write_table(path: Path, table: pa.Table, compression: str | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, table.schema, options=options) as writer:
        writer.write_table(table)


def read_table(path: Path) -> pa.Table:
    with pa.memory_map(str(fetched(path))) as source:
        return pa.ipc.open_file(source).read_all()


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"rows-{number:06}.arrow"


@dataclass(frozen=True)
class Shards:
    """Files with `counts` rows each. Files are mapped only while their rows are in use."""

    folder: Path
    counts: Sequence[int]

    def __len__(self) -> int:
        return sum(self.counts)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *self.counts])

    def __iter__(self) -> Iterator[tuple[int, Path]]:
        """Each file, with the number of its first row."""
        return (
            (int(start), shard_path(self.folder, number)) for number, start in enumerate(self._starts[:-1])
        )

    @property
    def schema(self) -> pa.Schema:
        return read_table(shard_path(self.folder, 0)).schema if self.counts else pa.schema([])

    @property
    def nbytes(self) -> int:
        return sum(size_of(path) for _, path in self)

    def slice(self, start: int, stop: int) -> pa.Table:
        starts, parts = self._starts, []
        for number in range(np.searchsorted(starts, start, "right") - 1, np.searchsorted(starts[:-1], stop)):
            first = max(start - starts[number], 0)
            parts.append(
                read_table(shard_path(self.folder, number)).slice(first, stop - starts[number] - first)
            )
        return pa.concat_tables(parts) if parts else self.schema.empty_table()

    def take(self, rows: np.ndarray, columns: Sequence[str]) -> pa.Table:
        """These rows, in the order given."""
        order = np.argsort(rows, kind="stable")
        ordered, parts = rows[order], [self.schema.empty_table().select(columns)]
        cuts = np.searchsorted(ordered, self._starts)
        for number in np.flatnonzero(np.diff(cuts)).tolist():
            mine = ordered[cuts[number] : cuts[number + 1]] - self._starts[number]
            parts.append(read_table(shard_path(self.folder, number)).select(columns).take(mine))
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return pa.concat_tables(parts).take(back)
