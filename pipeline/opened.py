"""A store for users' own DGL code: as one graph, or as mini-batches of blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from gnn.dgl_import import dgl
from gnn.distributed import Ranks
from gnn.examples import Batches, Examples
from gnn.graph import Graph
from gnn.sampling.sampler import Sampler
from gnn.schema import Relation
from pipeline.config.load import ConfigSource
from pipeline.errors import UserError, suggest
from pipeline.features.dataset import Dataset
from pipeline.features.matrices import View
from pipeline.job import start
from pipeline.stages.dataset import prepare
from pipeline.tables.values import SPLITS


def _rows(table: np.ndarray, ids: Any = slice(None)) -> torch.Tensor:
    return torch.tensor(table[ids], dtype=torch.float32)


class BlockLoader:
    """Yields (input nodes, seeds, blocks) as DGL's DataLoader does, and reshuffles on each pass.

    The first block's sources have `feat`, and the last one's destinations have `label`.
    """

    def __init__(self, graph: Graph, node_type: str, batches: Batches, fanouts: Sequence[int]) -> None:
        self._sampler, self._type, self._batches, self._epoch = Sampler(graph), node_type, batches, 0
        self._plan = [dict.fromkeys(graph.adjacency, fanout) for fanout in fanouts]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[tuple[Any, Any, list[Any]]]:
        self._epoch += 1
        for share in self._batches.epoch(self._epoch - 1, Ranks()):
            times = None if share.times is None else {self._type: share.times}
            hops = self._sampler.sample({self._type: share.ends[0]}, self._plan, share.salt, times=times)
            blocks = [hop.to_dgl() for hop in hops]
            for name, ids in hops[0].sources.items():
                blocks[0].srcnodes[name].data["feat"] = _rows(self._sampler.graph.features[name], ids)
            blocks[-1].dstnodes[self._type].data["label"] = torch.from_numpy(share.labels)
            yield blocks[0].srcdata[dgl.NID], blocks[-1].dstdata[dgl.NID], blocks


@dataclass(frozen=True)
class OpenGraph:
    """Nodes are numbered by their place in the store.

    At link level, held-out links are not among the edges.
    """

    view: View
    dataset: Dataset
    target: str | Relation

    def ids(self, node_type: str | None = None) -> pa.ChunkedArray:
        """The user's id of each node."""
        rows = self.view.store.rows(node_type or next(iter(self.view.store.nodes)))
        return rows.slice(0, len(rows))["id"]

    @property
    def classes(self) -> list[Any]:
        """The user's value for each label number."""
        labels = self.dataset.encoding.labels
        return labels.classes.to_pylist() if labels else []

    def examples(self, split: str) -> Examples:
        nodes, keys, labels = (self.dataset.array(split, name) for name in ("nodes", "keys", "labels"))
        if nodes is None or keys is None:
            raise UserError(f"There is no split {split!r}. {suggest(split, SPLITS)}")
        return Examples(nodes, keys, labels, times=self.dataset.array(split, "times"))

    def to_dgl(self) -> Any:
        """The whole graph in memory, with `feat`, `weight`, `label` and `train_mask`, `val_mask`,
        `test_mask`. For a timed task, edges have a `time`, and there are no labels or masks.
        """
        graph = self.view.graph()
        edges = {
            tuple(relation): (
                "csc",
                (
                    torch.tensor(stored.indptr),
                    torch.tensor(stored.indices).long(),
                    torch.arange(len(stored.indices)),
                ),
            )
            for relation, stored in graph.adjacency.items()
        }
        whole = dgl.heterograph(edges, {name: graph.num_nodes(name) for name in graph.keys})
        for name, rows in graph.features.items():
            whole.nodes[name].data["feat"] = _rows(rows)
        for relation, stored in graph.adjacency.items():
            for key, values in (("weight", stored.weights), ("feat", stored.features)):
                if values is not None:
                    whole.edges[tuple(relation)].data[key] = _rows(values)
            if stored.incoming:
                whole.edges[tuple(relation)].data["time"] = torch.tensor(stored.incoming.times)
        target = self.target
        if self.view.latest is not None:
            return whole
        data = (whole.edges[tuple(target)] if isinstance(target, Relation) else whole.nodes[target]).data
        count = len(self.view.store.rows(target))
        for split in SPLITS:
            if (given := self.dataset.array(split, "labels")) is not None:
                labels, places = torch.tensor(given), torch.tensor(self.dataset.array(split, "stored")).long()
                data.setdefault("label", labels.new_zeros(count, *labels.shape[1:]))[places] = labels
                data[f"{split}_mask"] = torch.zeros(count, dtype=torch.bool).index_fill_(0, places, True)
        return whole

    def loader(
        self, fanouts: Sequence[int], batch_size: int = 1024, split: str = "train", seed: int = 0
    ) -> BlockLoader:
        """For a node task. `fanouts` start nearest the seeds, the reverse of DGL's order."""
        if isinstance(self.target, Relation):
            raise UserError(
                "loader() gives batches of nodes, and this config's task is about edges. Use to_dgl()."
            )
        return BlockLoader(
            self.view.graph(), self.target, Batches(self.examples(split), batch_size, seed), fanouts
        )


def open_graph(config: ConfigSource, *overrides: str) -> OpenGraph:
    """The config's store with its normalised features, built first if need be."""
    with start(config, overrides) as job:
        store = job.partition()
        dataset, view = prepare(job.config, store, job.workers)
    return OpenGraph(view, dataset, job.config.target)
