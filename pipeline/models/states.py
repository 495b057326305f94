"""Where ranks leave each layer's states: in files that, on a cluster, outlast a lost gang."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gnn.distributed import Ranks
from gnn.schema import Slot
from pipeline.store.arrays import create_array, map_array, write_rows
from pipeline.store.artifact import fingerprint
from pipeline.store.files import commit, committed, flush, lock_for
from pipeline.store.remote import Remote

_PIECE_BYTES = 1 << 26


def file_name(slot: Slot) -> str:
    return f"{fingerprint(slot)}.npy"


class FileTables:
    """In one folder that all ranks see, so that memory holds only what the system finds worth caching."""

    finished = 0

    def __init__(self, folder: Path, ranks: Ranks) -> None:
        self.folder, self.ranks = folder, ranks

    def path(self, slot: Slot) -> Path:
        return self.folder / file_name(slot)

    def create(self, slot: Slot, shape: tuple[int, int]) -> None:
        create_array(self.path(slot), shape, np.float32)

    def write(self, slot: Slot, start: int, rows: np.ndarray) -> None:
        write_rows(self.path(slot), start, rows)

    def read(self, slot: Slot, rows: range | None = None) -> np.ndarray:
        return map_array(self.path(slot))

    def release(self, slot: Slot) -> None:
        self.path(slot).unlink(missing_ok=True)

    def settle(self, step: int, written: Mapping[Slot, range]) -> None:
        self.ranks.wait()


class LastingTables(FileTables):
    """A finished step is on record, and any number of ranks can go on from it.

    With object storage, each rank uploads its rows in pieces, and hosts fetch those that they read.
    """

    def __init__(self, folder: Path, ranks: Ranks) -> None:
        super().__init__(folder, ranks)
        self._remote, record = Remote.of(folder), ranks.gather(committed(folder / "record.json"))[0]
        self._tables: dict[str, tuple[Any, list[tuple[int, int]]]]  # shapes and pieces, by file
        self.finished, self._tables = json.loads(record or b"[0, {}]")

    def _piece(self, slot: Slot, start: int, stop: int) -> Path:
        """Its file says that this host has the rows."""
        return self.path(slot).with_suffix(f".{start}-{stop}")

    def settle(self, step: int, written: Mapping[Slot, range]) -> None:
        mine = {}
        for slot, rows in written.items():
            table = map_array(self.path(slot))
            size = max(1, _PIECE_BYTES // table.strides[0]) if len(table) else 1
            pieces = [(start, min(start + size, rows.stop)) for start in rows[::size]]
            flush(self.path(slot))
            for start, stop in pieces if self._remote else ():
                commit(self._piece(slot, start, stop), table[start:stop].tobytes())
                self._piece(slot, start, stop).touch()
            mine[file_name(slot)] = table.shape, pieces
        everyone = self.ranks.gather(mine)
        for name, (shape, _) in mine.items():
            self._tables[name] = shape, [piece for theirs in everyone for piece in theirs[name][1]]
        if self.ranks.rank == 0:
            commit(self.folder / "record.json", json.dumps([step + 1, self._tables]).encode())
        self.ranks.wait()  # before any state that the old record needs is released

    def read(self, slot: Slot, rows: range | None = None) -> np.ndarray:
        if self._remote and file_name(slot) in self._tables:
            shape, pieces = self._tables[file_name(slot)]
            self.create(slot, shape)
            for start, stop in pieces:
                if rows is None or (start < rows.stop and rows.start < stop):
                    with lock_for(piece := self._piece(slot, start, stop)):
                        if not piece.exists():
                            values = np.frombuffer(committed(piece) or b"", np.float32)
                            self.write(slot, start, values.reshape(stop - start, shape[1]))
                            piece.touch()
        return super().read(slot)

    def release(self, slot: Slot) -> None:
        for path in self.folder.glob(f"{self.path(slot).stem}.*"):
            path.unlink(missing_ok=True)

    def clear(self) -> None:
        if self._remote:
            self._remote.remove(self._remote.url_of(self.folder))
        shutil.rmtree(self.folder, ignore_errors=True)
