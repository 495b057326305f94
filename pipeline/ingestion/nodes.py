"""One node type's ids: collected from the node table and the edges, then put in a fixed order."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError
from pipeline.ingestion.id_index import IdIndex
from pipeline.ingestion.ids import NEGATIVE, POSITIVE, Fingerprints
from pipeline.ingestion.scan import Chunk, load_prints
from pipeline.store.arrays import save_array
from pipeline.store.radix import order_of
from pipeline.store.shards import read_table, shard_path, write_table
from pipeline.tables.values import TEXT


class NodeSet:
    """Its shards hold a row for each node in the order of their codes: the node table's, then the rest."""

    def __init__(
        self, folder: Path, columns: pa.Table, given_type: pa.DataType | None, whole_floats: bool
    ) -> None:
        self.folder, self.given_type, self.whole_floats = folder, given_type, whole_floats
        self.index = IdIndex()
        self.listed = 0
        self.counts: list[int] = []
        write_table(self._next_shard(0), columns)

    def _next_shard(self, rows: int) -> Path:
        self.counts.append(rows)
        return shard_path(self.folder, len(self.counts) - 1)

    def add_listed(self, chunk: Chunk) -> None:
        _, fresh = self.index.add(load_prints(chunk.beside("prints")))
        if len(fresh) < chunk.rows:
            row = np.setdiff1d(np.arange(chunk.rows), fresh)[0]
            repeated = read_table(chunk.path)["id"][row].as_py()
            raise UserError(
                f"{chunk.file} repeats the node id {repeated!r}. Each node needs exactly one row."
            )
        chunk.path.rename(self._next_shard(chunk.rows))
        self.listed = self.index.size

    def add_endpoints(self, chunk: Chunk, end: str) -> None:
        """Give codes to the ids that a chunk of edges met for the first time."""
        prints, ids = chunk.beside(f"{end}-prints"), chunk.beside(f"{end}-ids")
        if prints.exists():
            codes, fresh = self.index.add(load_prints(prints))
            save_array(chunk.beside(f"{end}-codes"), codes)
            if len(fresh):
                write_table(self._next_shard(len(fresh)), read_table(ids).take(fresh))
            prints.unlink()
            ids.unlink()

    def finish(self) -> tuple[np.ndarray, dict[str, Any]]:
        """Each code's rank, and the facts for the manifest.

        Nodes are ranked by key, which depends on no file's order. It also spreads hubs evenly.
        """
        prints = self.index.drain()
        id_type, keys = _id_type(prints, self.given_type), prints.keys
        del prints
        order = order_of(keys)
        ranks = np.empty(len(keys), np.int32)
        ranks[order] = np.arange(len(keys), dtype=np.int32)
        save_array(self.folder / "keys.npy", keys[order])
        save_array(self.folder / "ranks.npy", ranks)
        return ranks, {
            "count": len(keys),
            "listed": self.listed,
            "id_type": str(id_type),
            "whole_floats": self.whole_floats,
            "shards": self.counts,
        }


def _id_type(prints: Fingerprints, given: pa.DataType | None) -> pa.DataType:
    """The type in which ids go back to the user: the one they came in, where that holds them all."""
    if given == TEXT or (prints.checks > NEGATIVE).any():
        return TEXT
    positive = prints.checks == POSITIVE
    lowest = int(prints.words.min(where=~positive, initial=0))
    highest = int(prints.words.view(np.uint64).max(where=positive, initial=0))
    for kind in (given, pa.int64(), pa.uint64()):
        if kind is not None and pa.types.is_integer(kind):
            limits = np.iinfo(kind.to_pandas_dtype())
            if limits.min <= lowest and highest <= limits.max:
                return kind
    return TEXT
