"""Where the nodes of an old store and of the new rows go. Old ones keep their partitions and their order."""

from dataclasses import dataclass

import numpy as np

from pipeline.partitioning.assign import hashed_parts
from pipeline.store.csc import BLOCK_EDGES
from pipeline.store.graph_store import Store
from pipeline.store.ingested import Ingested
from pipeline.store.shards import read_table
from pipeline.updating.changes import Changes


@dataclass(frozen=True)
class Placing:
    moved: np.ndarray  # by old position: the new one, or -1 for a node that is gone
    placed: np.ndarray  # by number among the new rows: the position
    is_new: np.ndarray  # by that number too
    bounds: list[int]

    @property
    def count(self) -> int:
        return self.bounds[-1]

    @property
    def is_unmoved(self) -> bool:
        return self.count == len(self.moved) and not self.is_new.any()


def _matches(old: Store, added: Ingested, name: str) -> np.ndarray:
    """Each added node's old position, or -1."""
    found = np.empty(added.nodes[name]["count"], np.int32)
    for start, path in added.rows(name):
        ids = read_table(path)["id"].combine_chunks()
        found[added.numbers(name, start, len(ids))] = old.find(name, ids)
    return found


def _remaining(old: Store, changes: Changes, name: str, matches: np.ndarray) -> np.ndarray:
    """A node stays for as long as some table names it."""
    if all(changes.kept):
        return np.ones(old.nodes[name]["count"], bool)
    named = old.array(name, "listed") & (name not in changes.replaced_types)
    named[matches[matches >= 0]] = True
    for relation in changes.kept_relations:
        stored = old.adjacency(relation)
        if relation.dst == name:
            named |= np.diff(stored.indptr) > 0
        if relation.src == name and not old.relations[relation]["undirected"]:
            for start in range(0, len(stored.indices), BLOCK_EDGES):
                named[stored.indices[start : start + BLOCK_EDGES]] = True
    return named


def _follow_neighbours(added: Ingested, parts: dict[str, np.ndarray], count: int) -> None:
    """Gives each node with no partition the one that most of its neighbours have."""
    votes: dict[str, list[np.ndarray]] = {name: [np.empty(0, np.int64)] for name in parts}
    for relation in added.relations:
        for start, offsets, src in added.csc(relation).blocks():
            ends = (
                (relation.src, src),
                (relation.dst, np.repeat(np.arange(len(offsets) - 1) + start, np.diff(offsets))),
            )
            for (name, nodes), (other, neighbours) in (ends, ends[::-1]):
                heard = parts[other][neighbours]
                counted = (parts[name][nodes] < 0) & (heard >= 0)
                votes[name].append(nodes[counted].astype(np.int64) * count + heard[counted])
    for name, cast in votes.items():
        choices, counts = np.unique(np.concatenate(cast), return_counts=True)
        nodes, chosen = np.divmod(choices[np.argsort(counts, kind="stable")], count)
        parts[name][nodes] = chosen  # the last, and so the commonest, stays


def place_nodes(old: Store, added: Ingested, changes: Changes) -> dict[str, Placing]:
    about = old.artifact.facts["partitioning"]
    count, matches = about["partitions"], {name: _matches(old, added, name) for name in old.nodes}
    old_parts = {
        name: np.repeat(np.arange(count, dtype=np.int16), np.diff(facts["bounds"]))
        for name, facts in old.nodes.items()
    }
    parts = {name: np.append(old_parts[name], np.int16(-1))[found] for name, found in matches.items()}
    for _ in range(2 * (count > 1 and about["partitioner"] != "hash")):
        if any((part < 0).any() for part in parts.values()):
            _follow_neighbours(added, parts, count)
    placings = {}
    for name, found in matches.items():
        stays, fresh = _remaining(old, changes, name, found), np.flatnonzero(found < 0)
        chosen = parts[name][fresh]
        chosen = np.where(chosen < 0, hashed_parts(added.array(name, "keys")[fresh], count), chosen)
        kept, new = (np.bincount(part, minlength=count) for part in (old_parts[name][stays], chosen))
        moved = np.where(stays, np.cumsum(stays) - 1 + (np.cumsum(new) - new)[old_parts[name]], -1).astype(
            np.int32
        )
        placed, order = np.append(moved, np.int32(-1))[found], np.argsort(chosen, kind="stable")
        placed[fresh[order]] = np.arange(len(fresh)) + np.cumsum(kept)[chosen[order]]
        placings[name] = Placing(moved, placed, found < 0, np.cumsum([0, *(kept + new)]).tolist())
    return placings
