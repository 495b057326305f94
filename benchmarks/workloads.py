"""Generated graphs: heavy-tailed degrees, 80% of edges inside communities, and shuffled ids."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

DATA = Path(os.environ.get("GRAPHMILL_BENCHMARK_DATA", Path(__file__).parent / "data"))
BATCH = 1 << 22
COMMUNITY = 2000
INSIDE = 0.8
CLASSES = 47
YEAR = 365 * 86_400


@dataclass(frozen=True)
class Workload:
    name: str
    nodes: int
    edges: int
    width: int = 0
    text_ids: bool = False
    columns: bool = False  # a column for each feature, not one vector
    dated: bool = False  # edges have a `weight` and a `time`, for a config to read or not

    @property
    def folder(self):
        return DATA / self.name

    def numbers(self):
        """Each node's public number. Nodes next to each other here share a community."""
        return np.random.default_rng(0).permutation(self.nodes).astype(np.int32)

    def ids(self, numbers):
        ids = pa.array(numbers, pa.int64())
        return pc.binary_join_element_wise("user-", ids.cast(pa.string()), "") if self.text_ids else ids

    def edge_batches(self, seed=1):
        """(src, dst) public numbers, the same on every call."""
        numbers = self.numbers()
        communities = self.nodes // COMMUNITY
        for start in range(0, self.edges, BATCH):
            rng, size = np.random.default_rng([seed, start]), min(BATCH, self.edges - start)
            home = rng.integers(communities, size=size)
            away = np.where(rng.random(size) < INSIDE, home, rng.integers(communities, size=size))
            # A power of a uniform draw favours each community's first members. One draw in a hundred
            # goes to a hub of the whole graph.
            src = home * COMMUNITY + (rng.random(size) ** 1.6 * COMMUNITY).astype(np.int64)
            dst = away * COMMUNITY + (rng.random(size) ** 1.6 * COMMUNITY).astype(np.int64)
            hubs = np.flatnonzero(rng.random(size) < 0.01)
            dst[hubs] = (rng.random(len(hubs)) ** 2 * communities).astype(np.int64) * COMMUNITY
            yield numbers[src], numbers[dst]

    def node_batches(self):
        numbers = self.numbers()
        rng = np.random.default_rng(2)
        centres = rng.standard_normal((CLASSES, self.width), np.float32) * 0.15
        usual = rng.integers(CLASSES, size=self.nodes // COMMUNITY + 1)
        place = np.argsort(numbers)
        for start in range(0, self.nodes, 1 << 17):
            rows = np.arange(start, min(start + (1 << 17), self.nodes))
            size = len(rows)
            label = np.where(
                rng.random(size) < 0.8, usual[place[rows] // COMMUNITY], rng.integers(CLASSES, size=size)
            )
            x = centres[label] + rng.standard_normal((size, self.width), np.float32)
            split = rng.choice(["train", "val", "test"], size, p=[0.0817, 0.016, 0.9023])
            when = {"time": rng.integers(YEAR // 2, YEAR, size=size)} if self.dated else {}
            if self.columns:
                features = {f"f{number}": x[:, number] for number in range(self.width)}
            else:
                features = {"features": pa.FixedSizeListArray.from_arrays(x.ravel(), self.width)}
            yield pa.table({"id": self.ids(rows), **features, "label": label, "split": split, **when})

    def _values(self, size, seed):
        rng = np.random.default_rng([3, seed])
        return (
            {"weight": rng.lognormal(size=size), "time": rng.integers(YEAR, size=size)} if self.dated else {}
        )

    def write(self):
        """The tables, as one Parquet file each. They are kept between runs."""
        if not self.folder.exists():
            partial = self.folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            edges = (
                pa.table({"src": self.ids(src), "dst": self.ids(dst), **self._values(len(src), number)})
                for number, (src, dst) in enumerate(self.edge_batches())
            )
            _write(partial / "edges.parquet", edges)
            if self.width:
                _write(partial / "nodes.parquet", self.node_batches())
            partial.rename(self.folder)
        return self

    def config(self, **sections):
        graph = {"edges": {"path": str(self.folder / "edges.parquet"), "undirected": True}, "partitions": 8}
        task = {"level": "link"}
        if self.width:
            features = [f"f{number}" for number in range(self.width)] if self.columns else ["features"]
            graph["nodes"] = {"path": str(self.folder / "nodes.parquet"), "features": features}
            task = {"level": "node", "label": "label", "split": "split"}
        graph |= sections.pop("graph", {})
        for table in ("nodes", "edges"):
            if table in sections:
                graph[table] |= sections.pop(table)
        return {
            "name": self.name,
            "workdir": str(self.folder / "work"),
            "graph": graph,
            "task": task,
            **sections,
        }


def _write(path, tables):
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _tables(name, make):
    """A folder of Parquet files from make(rng), which is kept between runs."""
    folder = DATA / name
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        partial.mkdir(parents=True, exist_ok=True)
        for table, columns in make(np.random.default_rng(4)).items():
            pq.write_table(pa.table(columns), partial / table)
        partial.rename(folder)
    return folder


def _vectors(rng, rows, width):
    return pa.FixedSizeListArray.from_arrays(rng.standard_normal(rows * width, np.float32), width)


class Typed:
    """Users buy items and follow users, and items have tags. Some items and tags are far more popular."""

    TYPES = (("user", 1_000_000, 64), ("item", 300_000, 128), ("tag", 20_000, 16))
    RELATIONS = (
        ("user", "buys", "item", 12_000_000),
        ("user", "follows", "user", 6_000_000),
        ("item", "has", "tag", 1_000_000),
    )

    def write(self):
        def make(rng):
            counts = {name: count for name, count, _ in self.TYPES}
            tables = {
                name: {"id": np.arange(count), "x": _vectors(rng, count, width)}
                for name, count, width in self.TYPES
            }
            tables["user"]["label"] = rng.integers(CLASSES, size=counts["user"])
            for src, name, dst, size in self.RELATIONS:
                tables[name] = {
                    "src": rng.integers(counts[src], size=size),
                    "dst": (rng.random(size) ** 2 * counts[dst]).astype(int),
                }
            return tables

        self.folder = _tables("typed", make)
        return self

    def config(self, **sections):
        nodes = [
            {"path": str(self.folder / name), "type": name, "features": ["x"]} for name, *_ in self.TYPES
        ]
        edges = [
            {"path": str(self.folder / name), "relation": name, "src_type": src, "dst_type": dst}
            for src, name, dst, _ in self.RELATIONS
        ]
        graph, task = {"nodes": nodes, "edges": edges}, {"label": "label", "type": "user"}
        return {
            "name": "typed",
            "workdir": str(self.folder / "work"),
            "graph": graph,
            "task": task,
            **sections,
        }


class Molecules:
    """40,000 random trees of 10 to 40 nodes."""

    def write(self):
        def make(rng):
            sizes = rng.integers(10, 41, 40_000)
            graph, firsts = np.repeat(np.arange(len(sizes)), sizes), np.repeat(sizes.cumsum() - sizes, sizes)
            node = np.arange(len(graph))
            parent = np.maximum(node - rng.integers(1, 4, len(node)), firsts)
            return {
                "nodes": {"id": node, "graph": graph, "x": _vectors(rng, len(node), 32)},
                "edges": {"src": node[node > firsts], "dst": parent[node > firsts]},
                "graphs": {"id": np.arange(len(sizes)), "label": rng.integers(CLASSES, size=len(sizes))},
            }

        self.folder = _tables("molecules", make)
        return self

    def config(self, **sections):
        graph = {
            "nodes": {"path": str(self.folder / "nodes"), "graph": "graph", "features": ["x"]},
            "edges": {"path": str(self.folder / "edges"), "undirected": True},
            "graphs": str(self.folder / "graphs"),
        }
        task = {"level": "graph", "label": "label"}
        return {
            "name": "molecules",
            "workdir": str(self.folder / "work"),
            "graph": graph,
            "task": task,
            **sections,
        }


TYPED, MOLECULES = Typed(), Molecules()
LARGE = Workload("large", 2_400_000, 57_500_000, width=100)
MEDIUM = Workload("medium", 400_000, 10_000_000, width=100, dated=True)
THIN = Workload("thin", 1_000_000, 2_500_000, width=100)
WIDE = Workload("wide", 300_000, 6_000_000, width=768)
HEAVY = Workload("heavy", 2_000_000, 20_000_000, width=768)
TABLES = Workload("tables", 400_000, 10_000_000, width=100, text_ids=True, columns=True)
TABLES_INTEGER = Workload("tables-integer", 400_000, 10_000_000, width=100, columns=True)
HUNDRED_MILLION = Workload("hundred-million", 5_000_000, 100_000_000)
BILLION = Workload("billion", 50_000_000, 1_000_000_000)
TEXT = Workload("text", 20_000_000, 200_000_000, text_ids=True)
