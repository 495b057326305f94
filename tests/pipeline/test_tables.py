"""Tables as people save them give the clean file's graph, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
from datetime import datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline import UserError
from tests.jobs import config_for, edges_of, nodes_of, store_of, write

CLEAN = "src,dst,weight\n1,2,0.5\n2,3,1.25\n3,1,2\n10,2,4\n"
EDGES = [(1, 2, 0.5), (2, 3, 1.25), (3, 1, 2.0), (10, 2, 4.0)]
BODY = CLEAN.partition("\n")[2]
TABLE = pa.table(dict(zip(("src", "dst", "weight"), zip(*EDGES, strict=True), strict=True)))
BY_POSITION = {"src": 0, "dst": 1, "weight": 2}


def read_edges(folder, name, content, *overrides, **options):
    return edges_of(
        store_of(config_for(folder, {"path": write(folder / name, content), **options}), *overrides)
    )


def read_column(folder, cells, delimiter=",", feature=(), **options):
    text = "".join(f"{name}{delimiter}{cell}\n" for name, cell in [("id", "x"), *enumerate(cells)])
    nodes = {"path": write(folder / "n.csv", text), "features": [{"column": "x", **dict(feature)}], **options}
    table = nodes_of(store_of(config_for(folder, write(folder / "e.csv", "src,dst\n"), nodes)))
    return table.sort_by("id")["feature:x"].to_pylist()


NAMED = {
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "runs of spaces": "  " + CLEAN.replace(",", "  \t ").replace("\n", " \n"),
    "padding": CLEAN.replace(",", " , "),
    "comments": "# made by hand, with care\n" + CLEAN.replace("\n3,1", "\n# a, b, c\n#short\n3,1"),
    "commented header": "# Nodes: 4\n# " + CLEAN.replace(",", "\t"),
    "title": "Edges from src to dst\nExported 2024,,\n\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n") + ",,\n  \n",
    "crlf and bom": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.strip(),
    "letter case": "SRC,Dst,Weight\n" + BODY,
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "trailing delimiter": "src,dst,weight\n" + BODY.replace("\n", ",\n"),
    "index column": pd.DataFrame(TABLE.to_pydict()).to_csv(),
    "total row": CLEAN + "Total,,7.75\n",
    "joined files": CLEAN + CLEAN,
    "whole floats": "src,dst,weight\n1.0,2,0.5\n2.0,3,1.25\n3.0,1,2\n10.0,2,4\n",
}
UNNAMED = {
    "no header": BODY,
    "snap": "# Directed graph: a.txt\n# FromNodeId\tToNodeId\tw\n\n" + BODY.replace(",", "\t"),
    "konect": "% sym weighted\n% 4 4\n" + BODY.replace(",", " "),
    "title": "All the edges\n" + BODY,
    "semicolons": BODY.replace(",", ";").replace(".", ","),
    "excel hint": "sep=,\n" + BODY,
    "long preamble": "# licence, terms, and so on\n" * 900 + BODY,
    "a header after all": CLEAN,
}


@pytest.mark.parametrize("text", NAMED.values(), ids=NAMED)
def test_text_with_a_header(text, tmp_path):
    assert read_edges(tmp_path, "e.csv", text, weight="weight") == EDGES


@pytest.mark.parametrize("text", UNNAMED.values(), ids=UNNAMED)
def test_text_by_position(text, tmp_path):
    assert read_edges(tmp_path, "e.txt", text, **BY_POSITION) == EDGES


@pytest.mark.parametrize("header", ["", "src,dst\n"])
def test_ids_that_look_like_comments(header, tmp_path):
    found = read_edges(tmp_path, "e.csv", header + '#,a\n% off,b\n"# 1",c\n//,d\n', src=0, dst=1)
    assert found == [("#", "a"), ("# 1", "c"), ("% off", "b"), ("//", "d")]


def test_a_table_far_down_is_not_taken_for_an_empty_file(tmp_path):
    with pytest.raises(UserError, match="no row of a table near its start"):
        read_edges(tmp_path, "e.csv", "# note\n" * 6000 + CLEAN)


def test_quoted_spaces_between_runs_of_spaces(tmp_path):
    found = read_edges(tmp_path, "e.txt", 'src  dst\r\n "New  York"\t "a ""b""  c" \r\n5"   x')
    assert found == [('5"', "x"), ("New  York", 'a "b"  c')]


def test_a_first_row_that_may_be_a_header(tmp_path):
    with pytest.raises(UserError, match=r"row 1 .*`header`"):
        read_edges(tmp_path, "e.csv", "payer,payee,sum\n" + BODY, **BY_POSITION)
    assert read_edges(tmp_path, "e.csv", "payer,payee,sum\n" + BODY, header=True, **BY_POSITION) == EDGES


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed(suffix, tmp_path):
    data = COMPRESSORS[suffix](CLEAN.encode())
    assert read_edges(tmp_path, f"e.csv.{suffix}", data, weight="weight") == EDGES
    with pytest.raises(UserError, match=rf"cut\.csv\.{suffix}"):
        read_edges(tmp_path, f"cut.csv.{suffix}", data[:-9])


def test_other_formats(tmp_path):
    pyarrow.feather.write_feather(TABLE, tmp_path / "e.feather", chunksize=1)
    with pa.ipc.new_stream(tmp_path / "e.arrows", TABLE.schema) as stream:
        stream.write_table(TABLE)
    write(tmp_path / "e.jsonl", "\n\n".join(map(json.dumps, TABLE.to_pylist())))
    ds.write_dataset(
        TABLE, tmp_path / "hive", format="parquet", partitioning=["dst"], partitioning_flavor="hive"
    )
    write(tmp_path / "hive" / "_SUCCESS", "")
    write(tmp_path / "odd [1]" / "000000_0", TABLE)
    frame = TABLE.to_pandas()
    paths = [
        str(tmp_path / name) for name in ("e.feather", "e.arrows", "e.jsonl", "hive", "odd [1]", "odd [1]/0*")
    ]
    for source in (
        *paths,
        (tmp_path / "e.jsonl").as_uri(),
        TABLE,
        frame,
        dd.from_pandas(frame, npartitions=2),
    ):
        assert edges_of(store_of(config_for(tmp_path, {"path": source, "weight": "weight"}))) == EDGES


@pytest.mark.parametrize("chunksize", [3, 1000])
def test_an_arrow_file_in_many_pieces(chunksize, tmp_path):
    table = pa.table({"src": range(200), "dst": [*range(1, 200), None]})
    pyarrow.feather.write_feather(table, tmp_path / "e.arrow", chunksize=chunksize)
    store = store_of(
        config_for(tmp_path, {"path": str(tmp_path / "e.arrow"), "bad_rows": "skip"}), "cluster.memory=6000"
    )
    assert edges_of(store) == [(number, number + 1) for number in range(199)]
    assert pq.read_table(store.artifact.path / "set_aside")["row"].to_pylist() == [200]


def test_a_url_whose_file_changes(tmp_path):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        table = {"path": f"http://127.0.0.1:{server.server_port}/e.csv?signature=secret", "weight": "weight"}
        for text, expected in ((CLEAN, EDGES), (CLEAN + "11,1,1\n", [*EDGES, (11, 1, 1)])):
            write(tmp_path / "e.csv", text)
            store = store_of(config_for(tmp_path, table), "cluster.memory=1024")
            assert edges_of(store) == expected
        server.shutdown()
    assert "secret" not in (store.artifact.path / "manifest.json").read_text()


def test_json_ids_are_never_floats(tmp_path):
    rows = [{"src": 2**63 + 1, "dst": "007", "note": 'say "src": 5'}, {"dst": 7, "src": 2**63 + 2}]
    assert read_edges(tmp_path, "e.jsonl", "\n".join(map(json.dumps, rows))) == [
        (str(2**63 + 1), "007"),
        (str(2**63 + 2), "7"),
    ]


def test_a_matrix_of_features(tmp_path):
    matrix = np.asfortranarray(np.arange(12.0).reshape(4, 3))
    np.save(tmp_path / "x.npy", matrix)
    edges, ids = write(tmp_path / "e.csv", "src,dst\n3,1\n"), write(tmp_path / "n.csv", "id\n3\n1\n2\n0\n")
    beside = nodes_of(
        store_of(config_for(tmp_path, edges, {"path": ids, "features": [str(tmp_path / "x.npy")]}))
    )
    assert beside.sort_by("id")["feature:x.npy"].to_pylist() == matrix[[3, 1, 2, 0]].tolist()
    alone = nodes_of(
        store_of(config_for(tmp_path, edges, {"path": str(tmp_path / "x.npy"), "features": ["features"]}))
    )
    assert alone.sort_by("id")["feature:features"].to_pylist() == matrix.tolist()
    np.save(tmp_path / "x.npy", matrix[:3])
    with pytest.raises(UserError, match=r"x\.npy has 3 rows"):
        store_of(config_for(tmp_path, edges, {"path": ids, "features": [str(tmp_path / "x.npy")]}))


def test_ids_that_look_alike_stay_apart(tmp_path):
    found = read_edges(tmp_path, "e.csv", "src,dst\n007,7\n1.10,1.1\nNA,null\n#tag,1.0\n1,-0\n")
    assert found == [("#tag", "1.0"), ("007", "7"), ("1", "-0"), ("1.10", "1.1"), ("NA", "null")]


@pytest.mark.parametrize(
    "ids",
    [(2**53, 2**53 + 1), (2**63, 2**64 - 1), (-(2**63), 2**63 - 1), (2**64, 2**64 + 1), (-1, 2**64 - 1)],
)
def test_large_ids(ids, tmp_path):
    [found] = read_edges(tmp_path, "e.csv", "src,dst\n{},{}\n".format(*ids))
    assert tuple(map(int, found)) == ids


def test_ids_of_different_types_in_one_graph(tmp_path):
    write(tmp_path / "e" / "a.parquet", {"src": pa.array([1], pa.int32()), "dst": [2.0]})
    write(
        tmp_path / "e" / "b.parquet",
        {"DST": pa.array(["3"]).dictionary_encode(), "Src": pa.array([2], pa.uint64())},
    )
    write(tmp_path / "e" / "c.csv", "dst,src\n1.0,3\n")
    store = store_of(
        config_for(tmp_path, str(tmp_path / "e"), write(tmp_path / "n.parquet", {"id": [1, 2, 3]}))
    )
    assert edges_of(store) == [(1, 2), (2, 3), (3, 1)]
    write(tmp_path / "e" / "d.csv", "src,other\n1,2\n")
    with pytest.raises(UserError, match=r"d\.csv has no column 'dst'"):
        store_of(config_for(tmp_path, str(tmp_path / "e")))


def test_a_float_that_has_lost_digits_is_no_id(tmp_path):
    with pytest.raises(UserError, match="row 1, column 'src'"):
        read_edges(tmp_path, "e.parquet", {"src": [2.0**53 + 2], "dst": [1]})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings(encoding, tmp_path):
    data = "src,dst\nZoë,José\n".encode(encoding)
    with pytest.raises(UserError, match=r"e\.csv .*`encoding`"):
        read_edges(tmp_path, "e.csv", data)
    assert read_edges(tmp_path, "e.csv", data, encoding=encoding) == [("Zoë", "José")]


@given(
    notes=st.lists(st.text('ab,"\n\r 5', max_size=30), min_size=1, max_size=30),
    memory=st.integers(1024, 9000),
)
def test_quoted_line_breaks_wherever_the_file_is_cut(tmp_path_factory, notes, memory):
    text = io.StringIO()
    csv.writer(text).writerows(
        [("src", "note", "dst"), *((number, note, number + 1) for number, note in enumerate(notes))]
    )
    found = read_edges(tmp_path_factory.mktemp("cut"), "e.csv", text.getvalue(), f"cluster.memory={memory}")
    assert found == [(number, number + 1) for number in range(len(notes))]


def test_a_quote_that_never_closes(tmp_path):
    with pytest.raises(UserError, match="row 3: a quote"):
        read_edges(tmp_path, "e.csv", 'src,dst\n1,2\n3,"4\n5,6\n')


@pytest.mark.parametrize("memory", ["1024", "1GB"])
@pytest.mark.parametrize(
    ("row", "column"), [("5,,1", "dst"), ("5,6,heavy", "weight"), ("5,6,-1", "weight"), ("5,6", "")]
)
def test_bad_rows(row, column, memory, tmp_path):
    text = CLEAN + "\n" * 50 + BODY * 5 + row + "\n"
    with pytest.raises(UserError, match=rf"(?s)e\.csv, row 76\b.*{column}.*bad_rows"):
        read_edges(tmp_path, "e.csv", text, f"cluster.memory={memory}", weight="weight")
    config = config_for(tmp_path, {"path": str(tmp_path / "e.csv"), "weight": "weight", "bad_rows": "skip"})
    store = store_of(config, f"cluster.memory={memory}")
    assert edges_of(store) == EDGES
    assert pipeline.partition(config)["graph"]["rows_set_aside"] == 1
    [aside] = pq.read_table(store.artifact.path / "set_aside").to_pylist()
    assert (aside["row"], aside["column"]) == (76, column)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "NA", " 2 ", "", "+1e3", "-inf"], [1.5, None, 2, None, 1000, -np.inf]),
        (['"1,5"', '"2,25"', "3"], [1.5, 2.25, 3]),
        (['"1,234.5"', '"2,000"', "\N{MINUS SIGN}3.5", "12 000"], [1234.5, 2000, -3.5, 12000]),
        (['"1.234,5"', "2.000", '"0,5"'], [1234.5, 2000, 0.5]),
        (["True", "no", ""], [True, False, None]),
        (["00501", "10001", "NA"], ["00501", "10001", "NA"]),
        (['"[1, 2]"', "[3 4.5]"], [[1, 2], [3, 4.5]]),
        (["2024-03-01", "2024-03-01T12:00:00+02:00"], [datetime(2024, 3, 1), datetime(2024, 3, 1, 10)]),
        (["01/02/2024", "13/02/2024"], [datetime(2024, 2, 1), datetime(2024, 2, 13)]),
        (["1/2/2024 3:04 PM", "2/13/2024 1:00 AM"], [datetime(2024, 1, 2, 15, 4), datetime(2024, 2, 13, 1)]),
        (["5 Mar 2024"], [datetime(2024, 3, 5)]),
    ],
)
def test_a_text_column_gets_its_kind(cells, expected, tmp_path):
    assert read_column(tmp_path, cells) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "3", "x4"], "row 5, column 'x'"),
        (["$5", "$6"], "row 2, column 'x'"),
        (["1.5", "2.5", '"1,234"'], "row 4, column 'x'"),
        (['"1,234"', '"2,345"'], "`decimal`"),
        (["01/02/2024", "03/04/2024"], "`format`"),
        (["2024-01-01", "2024-02-31"], "row 3, column 'x'"),
        (["[1 2]", "[1 2]", "[1]"], "row 4, column 'x'"),
    ],
)
def test_unclear_values_are_refused(cells, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_column(tmp_path, cells)


def test_options_settle_what_is_unclear(tmp_path):
    assert read_column(tmp_path, ["1,234", "1,234.5"], ";", decimal=".") == [1234, 1234.5]
    assert read_column(tmp_path, ["1,234", "1.234,5"], ";", decimal=",") == [1.234, 1234.5]
    assert read_column(tmp_path, ["01/02/2024"], feature={"format": "%m/%d/%Y"}) == [datetime(2024, 1, 2)]
    with pytest.raises(UserError, match="spreadsheet's days"):
        read_column(tmp_path, ["46066"], feature={"kind": "time"})
    assert read_column(tmp_path, ["46066.5"], feature={"kind": "time", "format": "excel"}) == [
        datetime(2026, 2, 13, 12)
    ]
    for epoch in ("1700000000", "1700000000000"):
        assert read_column(tmp_path, [epoch], feature={"kind": "time"}) == [
            datetime(2023, 11, 14, 22, 13, 20)
        ]


@pytest.mark.parametrize(
    ("edges", "nodes", "counts"),
    [
        ({"path": "wiki_vote/Wiki-Vote.txt", "src": 0, "dst": 1}, None, (7115, 103_689)),
        (
            {"path": "bitcoin_otc/soc-sign-bitcoinotc.csv", "src": 0, "dst": 1, "time": 3, "features": [2]},
            None,
            (5881, 35_592),
        ),
        (
            {"path": "openflights/edges.parquet", "features": ["airline", "stops"]},
            "openflights/nodes.parquet",
            (7698, 67_663),
        ),
        (
            {"path": "openflights/routes.dat", "src": 2, "dst": 4, "repeats": "keep"},
            "openflights/nodes.parquet",
            (7698, 67_663),
        ),
    ],
)
def test_public_files_load_as_they_are(edges, nodes, counts, data, tmp_path):
    store = store_of(
        config_for(tmp_path, edges | {"path": str(data / edges["path"])}, nodes and str(data / nodes))
    )
    added, found = store.artifact.facts["added_nodes"], edges_of(store)
    assert (len(nodes_of(store)) - added, len(found)) == counts
    if nodes:
        listed = set(pq.read_table(data / nodes)["id"].to_pylist())
        assert sum(not listed.issuperset(edge) for edge in found) == 729
