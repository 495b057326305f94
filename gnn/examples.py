"""What a model is trained and judged on, and its division into batches."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gnn.distributed import Ranks
from gnn.hashing import lowest, mix, salt
from gnn.sampling.negatives import Negatives


@dataclass(frozen=True)
class Examples:
    """A row for each node, edge or graph, in the order of the stored graph."""

    nodes: np.ndarray  # int32 [examples, 1 or 2]
    keys: np.ndarray  # int64: a hash of the user's ids
    labels: np.ndarray | None = None  # links have none
    inputs: np.ndarray | None = None  # an edge's own features
    times: np.ndarray | None = None  # in a timed graph: the last moment that each may see

    def __len__(self) -> int:
        return len(self.nodes)

    def sample(self, count: int) -> "Examples":
        """At most this many, chosen by their keys."""
        return self.take(np.sort(lowest(self.keys, count)))

    def take(self, rows: np.ndarray) -> "Examples":
        columns: list[Any] = [getattr(self, field.name) for field in fields(self)]
        columns = [column if column is None else column[rows] for column in columns]
        return Examples(*columns)


@dataclass(frozen=True)
class Share:
    """One rank's part of a batch."""

    ends: list[np.ndarray]
    labels: np.ndarray
    inputs: np.ndarray | None
    times: np.ndarray | None
    everyone: np.ndarray  # the whole batch's nodes, on all ranks
    salt: int
    rows: np.ndarray  # among the examples


@dataclass(frozen=True)
class Batches:
    """Every rank takes a share of the same batches, so the rank count doesn't change the result."""

    examples: Examples
    size: int
    seed: int
    negatives: Negatives | None = None

    def __len__(self) -> int:
        return -(-len(self.examples) // self.size)

    def epoch(self, epoch: int, ranks: Ranks, first_step: int = 0) -> Iterator[Share]:
        examples = self.examples
        order = np.argsort(mix(examples.keys ^ salt(self.seed, epoch)))
        # Batches of equal size: a last batch of a few examples would take a full, noisy step.
        batches = np.array_split(order, len(self)) if len(self) else []
        for step, rows in enumerate(batches[first_step:], first_step):
            step_salt, everyone = salt(self.seed, epoch, step), examples.nodes[rows]
            # Stored order follows partitions, so each rank's share comes from the same few of them.
            places = ranks.share(np.argsort(rows))
            mine, ends = rows[places], list(everyone[places].T)
            if self.negatives:
                others = self.negatives.draw(everyone, examples.keys[rows], step_salt)[places]
                src, dst = (end[:, None] for end in ends)
                ends, labels = [src, np.hstack([dst, np.where(others < 0, dst, others)])], others >= 0
            else:
                assert examples.labels is not None
                labels = examples.labels[mine]
            inputs, times = (
                None if values is None else values[mine] for values in (examples.inputs, examples.times)
            )
            yield Share(ends, labels, inputs, times, everyone, step_salt, mine)
