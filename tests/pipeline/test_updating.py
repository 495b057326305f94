"""An updated store equals one built anew, and reads no file twice."""

import random
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from pipeline import UserError
from pipeline.ingestion import kept
from pipeline.updating import build
from tests.jobs import communities, config_for, node_job, nodes_of, predictions, store_of, write


def contents(store):
    """Under the user's ids. Each node's edges are in their stored order, which sampling follows."""
    found = {name: nodes_of(store, name).sort_by("id").to_pylist() for name in store.nodes}
    for name in store.nodes:
        ids = nodes_of(store, name)["id"].combine_chunks()
        assert list(store.find(name, ids)) == list(range(len(ids)))
    for relation in store.relations:
        stored, rows = store.adjacency(relation), store.rows(relation)
        src = store.ids(relation.src, stored.indices).to_pylist()
        values = rows.slice(0, len(rows)).to_pylist()
        edges = list(
            zip(src, values or src, src if stored.weights is None else stored.weights.tolist(), strict=True)
        )
        ids = [nodes_of(store, name)["id"].to_pylist() for name in (relation.dst, relation.src)]
        lists = [edges[start:stop] for start, stop in zip(stored.indptr, stored.indptr[1:], strict=False)]
        found[relation] = [
            dict(zip(*pair, strict=True))
            for pair in ((ids[0], lists), (ids[0], stored.in_degree), (ids[1], stored.out_degree))
        ]
    facts = store.artifact.facts
    return (
        found,
        facts["added_nodes"],
        facts["set_aside"],
        [relation["rows"] for relation in facts["relations"]],
    )


@pytest.fixture
def never_decays(monkeypatch):
    monkeypatch.setattr(build, "_decay", lambda *_: iter(()))
    monkeypatch.setattr(build, "_MOST_ADDED", 100)


EDGES = [
    {},
    {"weight": "w"},
    {"repeats": "sum"},
    {"repeats": "keep"},
    {"features": ["kind"], "weight": "w"},
    {"time": "day"},
]


@settings(max_examples=40)
@given(
    edges=st.sampled_from(EDGES),
    shape=st.sampled_from(
        [{}, {"undirected": True}, {"src_type": "node", "dst_type": "shop"}, {"relation_column": "kind"}]
    ),
    nights=st.lists(
        st.sets(st.sampled_from(["add", "remove", "change", "list", "relist"]), min_size=1, max_size=2),
        min_size=1,
        max_size=3,
    ),
    seed=st.integers(0, 10**6),
)
def test_any_sequence_of_changes_gives_the_graph_of_a_rebuild(never_decays, edges, shape, nights, seed):
    rng, folder = random.Random(seed), Path(tempfile.mkdtemp())

    def edge_file(number, ids):
        def end():
            return rng.randrange(ids) if rng.random() < 0.15 else rng.randrange(8)

        rows = [
            f"{end()},{end()},{rng.randint(0, 2)},{'ab'[at % 2]},2026-01-0{rng.randint(1, 2)}"
            for at in range(30)
        ]
        write(
            folder / "edges" / f"{number}.csv",
            "\n".join(["src,dst,w,kind,day", *rows, ",1,1,a,2026-01-01\n"]),
        )

    def node_file(number, ids):
        write(
            folder / "nodes" / f"{number}.csv", "id,x\n" + "".join(f"{node},{rng.random()}\n" for node in ids)
        )

    def build_in(name):
        tables = (
            {"path": str(folder / "edges"), "bad_rows": "skip", **edges, **shape},
            {"path": str(folder / "nodes"), "features": ["x"]},
        )
        task = {"level": "link", "relation": "a" if "relation_column" in shape else None}
        graph = {"partitions": 3, "keep_rows": bool(seed % 2)}
        return store_of(
            config_for(
                folder / name,
                *tables,
                graph=graph,
                task=task,
                cluster={"memory": "30kB" if seed % 3 else "1GB"},
            )
        )

    for number in range(4):
        edge_file(number, 30)
    node_file(0, range(20))
    before = build_in("updated")
    for night, changes in enumerate(nights):
        for change in changes:
            {
                "add": lambda night=night: edge_file(10 + night, 60),
                "remove": lambda night=night: (folder / "edges" / f"{night}.csv").unlink(),
                "change": lambda: edge_file(3, 60),
                "list": lambda night=night: node_file(1 + night, range(20 + 10 * night, 30 + 10 * night)),
                "relist": lambda: node_file(0, range(rng.randint(9, 20))),
            }[change]()
        store = build_in("updated")
        assert store.artifact.facts["updated_from"] == before.artifact.name
        assert contents(store) == contents(build_in(f"anew-{night}"))
        parts = [
            dict(
                zip(
                    nodes_of(one)["id"].to_pylist(),
                    np.repeat(range(3), np.diff(one.nodes["node"]["bounds"])),
                    strict=True,
                )
            )
            for one in (before, store)
        ]
        assert all(parts[0].get(node, part) == part for node, part in parts[1].items())
        before = store


def by_day(folder, days=4):
    config, edges = node_job(folder), pd.DataFrame(communities()[1])
    config["graph"]["edges"]["path"] = str(folder / "edges")
    return config | {"graph": config["graph"] | {"partitions": 3}}, [edges[day::days] for day in range(days)]


@pytest.mark.parametrize("seed", range(2))
def test_an_updated_graph_gives_the_predictions_of_a_rebuild(seed, tmp_path):
    config, days = by_day(tmp_path, 8 + seed)
    for number, day in enumerate([*days, pd.DataFrame({"src": ["n1", "new"], "dst": ["new", "newer"]})]):
        write(tmp_path / "edges" / f"{number}.csv", day.to_csv(index=False))
        if number >= len(days) - 2:
            pipeline.partition(config)
    updated, anew = (
        pipeline.run(config, f"train.seed={seed}", f"workdir={tmp_path / name}") for name in ("work", "anew")
    )
    assert (updated["graph"]["updated"], anew["graph"]["updated"]) == (True, False)
    np.testing.assert_allclose(
        *(np.stack(predictions(one)["probabilities"]) for one in (updated, anew)), atol=2e-4
    )


def test_no_file_is_read_twice_and_snapshots_share_files(never_decays, tmp_path, monkeypatch):
    (config, days), read, original = by_day(tmp_path), [], kept.open_pieces
    monkeypatch.setattr(
        kept, "open_pieces", lambda file, *rest: read.append(Path(file.path).name) or original(file, *rest)
    )
    stores = []
    for number, day in enumerate(days):
        write(tmp_path / "edges" / f"{number}.csv", day.to_csv(index=False))
        (tmp_path / "edges" / f"{number - 2}.csv").unlink(missing_ok=True)
        stores.append(store_of(config, "graph.keep_rows=true"))
    assert sorted(read) == ["0.csv", "1.csv", "2.csv", "3.csv", "nodes.parquet"]
    inodes = [{path.stat().st_ino for _, path in store.rows("node")} for store in stores]
    assert inodes[0] & inodes[-1]


def test_a_decayed_cut_is_partitioned_anew(tmp_path, caplog):
    config, days = by_day(tmp_path, 1)
    write(tmp_path / "edges" / "0.csv", days[0].to_csv(index=False))
    pipeline.partition(config)
    strangers = days[0].assign(dst=days[0]["dst"].sample(frac=1, random_state=0).to_numpy())
    write(tmp_path / "edges" / "1.csv", strangers.to_csv(index=False))
    with caplog.at_level("INFO", "graphmill"):
        assert not pipeline.partition(config)["graph"]["updated"]
    assert "the cut has grown" in caplog.text


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("nodes/1.csv", "id\n1\n", "repeats the node id"),
        (
            "edges/1.csv",
            "src,dst\n" + "".join(f"7,{n}\n" for n in range(1, 7)) * 9,
            "not ids in the node table",
        ),
    ],
)
def test_bad_new_files_are_refused_as_in_a_rebuild(file, text, message, tmp_path):
    write(tmp_path / "nodes" / "0.csv", "id\n1\n2\n3\n4\n5\n6\n")
    write(tmp_path / "edges" / "0.csv", "src,dst\n1,2\n")
    config = config_for(tmp_path, str(tmp_path / "edges"), str(tmp_path / "nodes"))
    pipeline.partition(config)
    write(tmp_path / file, text)
    with pytest.raises(UserError, match=message):
        pipeline.partition(config)


def test_a_new_file_is_read_as_the_old_ones_were(tmp_path):
    write(tmp_path / "edges" / "0.csv", "src,dst,day,code\n1,2,25/01/2026,a\n2,3,26/01/2026,b\n")
    config = config_for(tmp_path, {"path": str(tmp_path / "edges"), "time": "day", "features": ["code"]})
    pipeline.partition(config)
    write(tmp_path / "edges" / "1.csv", "src,dst,day,code\n1,3,01/02/2026,7\n")
    store = store_of(config)
    rows = store.rows(next(iter(store.relations))).slice(0, 3).sort_by("time").to_pylist()
    assert (str(rows[-1]["time"]), rows[-1]["feature:code"]) == ("2026-02-01 00:00:00", "7")
