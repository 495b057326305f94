"""A link task's examples: one for each linked pair, however many rows list it."""

import numpy as np

from gnn.hashing import mix
from gnn.schema import Relation
from pipeline.config.task import TaskConfig
from pipeline.errors import UserError
from pipeline.features.examples import NEVER, EdgeBlock, Rows, edge_blocks, times_of
from pipeline.features.splits import NONE, TRAIN, assign_splits, split_by_time
from pipeline.store.graph_store import Store

_MAX_DENSITY = 0.95
_MOMENTS = 100


class LinkSplits:
    """The split of any pair, and its first time.

    Where a column gives copies different splits, the latest wins.
    """

    def __init__(self, store: Store, relation: Relation, task: TaskConfig, by_time: bool) -> None:
        self.task, self.is_dated = task, relation in store.dated
        self._is_listed = self.is_dated or task.split_column is not None
        if not self._is_listed:
            return
        blocks = [
            (block.pairs, assign_splits(block.values, block.pairs, task), times_of(block.values))
            for block in edge_blocks(store, relation)
        ]
        pairs, splits, times = zip(*blocks, strict=True)
        self._pairs, places = np.unique(np.concatenate(pairs), return_inverse=True)
        self._splits = np.full(len(self._pairs), NONE, np.int8)
        np.maximum.at(self._splits, places, np.concatenate(splits))
        if self.is_dated:
            self._times = np.full(len(self._pairs), NEVER)
            np.minimum.at(self._times, places, np.concatenate(times))
        if by_time:
            self._splits = split_by_time(self._times, task)

    def of(self, block: EdgeBlock) -> np.ndarray:
        if not self._is_listed:
            return assign_splits(block.values, block.pairs, self.task)
        return self._splits[np.searchsorted(self._pairs, block.pairs)]

    def first_times(self, block: EdgeBlock) -> np.ndarray | None:
        return self._times[np.searchsorted(self._pairs, block.pairs)] if self.is_dated else None

    def visible(self, block: EdgeBlock) -> np.ndarray:
        """Which edges training may know of."""
        return self.of(block) <= TRAIN


def link_rows(store: Store, relation: Relation, splitter: LinkSplits) -> Rows:
    parts, links = [], 0
    keys, within_type = store.array(relation.src, "keys"), relation.src == relation.dst
    for block in edge_blocks(store, relation):
        wanted = (np.diff(block.src, prepend=-1) != 0) | (np.diff(block.dst, prepend=-1) != 0)
        times, firsts = splitter.first_times(block), np.flatnonzero(wanted)
        wanted &= (block.src != block.dst) | (not within_type)
        links += int(wanted.sum())
        if times is not None and len(times):  # a link that answers an earlier one is not new
            wanted[firsts] &= np.minimum.reduceat(block.times, firsts) == times[firsts]
        if store.relations[relation]["undirected"]:
            # One direction, by a coin: any rule on the ends themselves would be there for a model to learn.
            wanted &= (keys[block.src] < keys[block.dst]) == (mix(block.pairs) < 0)
        splits, ends = splitter.of(block), np.stack([block.src, block.dst], axis=1)
        rows = Rows(ends, block.pairs ^ keys[block.src], splits, block.start + np.arange(len(splits)), times)
        parts.append(rows.take(wanted & (splits != NONE)))
    possible = len(keys) * (store.nodes[relation.dst]["count"] - within_type)
    if links and links > _MAX_DENSITY * possible:
        raise UserError(
            f"{links:,} of the {possible:,} possible pairs are links, "
            "which leaves no negatives to learn from. "
            "To predict a value for each pair, use task.level: edge."
        )
    return Rows.join(parts)


def coarse_moments(rows: Rows) -> np.ndarray:
    """For each link, the moment just before its hundredth of all links began.

    Links of one moment share their negatives' states. In use, too, a link is predicted some time ahead.
    """
    assert rows.times is not None
    ordered = np.sort(rows.times)
    starts = [rows.times[rows.splits == split].min() for split in np.unique(rows.splits)]
    marks = np.unique(np.append(ordered[:: -(-len(ordered) // _MOMENTS)], starts))
    return marks[np.searchsorted(marks, rows.times, side="right") - 1] - 1
