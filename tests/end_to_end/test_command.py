import json
import re
import subprocess
import sys

import pytest

from pipeline.cli import main
from tests.conftest import ROOT
from tests.jobs import COMMAND, command, node_job, save_config, write

# Python reports every connection, look-up and bind to this hook.
WATCHED = """
import sys
def watch(event, arguments):
    if event.startswith("socket.") and event not in ("socket.__new__", "socket.gethostname"):
        print("NETWORK", event, arguments, file=sys.__stderr__)
sys.addaudithook(watch)
import os
del os.environ["MLFLOW_DISABLE_TELEMETRY"]
import pipeline.tracking
assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
from pipeline.cli import main
sys.exit(main(["demo", "--json"]))
"""


def test_the_demo_beats_its_baseline_and_uses_no_network(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", WATCHED], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    result = json.loads(done.stdout)
    assert result["metrics"]["test"]["accuracy"] > result["baseline"]["test"]["accuracy"] + 0.15
    assert {"nodes", "edges", "partitions", "edge_cut"} <= set(result["graph"])
    assert set(result["seconds"]) == {"ingest", "partition", "train", "predict"}
    # urllib3 binds a socket to ::1 when it is imported, to see whether IPv6 works.
    assert not [line for line in done.stderr.splitlines() if "NETWORK" in line and "::1" not in line]
    assert "Warning" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["graphmill-demo"]


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("graph.edges.path=nowhere.csv", "nowhere.csv"),
        ("graph.edges.dst=dest", "edges.parquet has no column 'dest'. Did you mean 'dst'?"),
        ("task.label=color", "no column 'color'. Did you mean 'colour'?"),
        ("train.epohcs=3", "train.epohcs: unknown key. Did you mean 'epochs'?"),
    ],
)
def test_a_mistake_exits_with_2(override, cause, tmp_path):
    done = command("run", save_config(tmp_path, node_job(tmp_path)), "--json", override)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) <= 3


def test_each_command_reports_its_stages(tmp_path, capsys):
    path = save_config(tmp_path, node_job(tmp_path))
    assert main(["predict", path]) == 2
    assert "graphmill train" in capsys.readouterr().err
    expected = {
        "ingest": set(),
        "partition": set(),
        "train": {"metrics", "model", "report"},
        "predict": {"model", "predictions"},
    }
    for name, keys in expected.items():
        assert main([name, path, "--json"]) == 0
        assert set(json.loads(capsys.readouterr().out)) == {"graph", "seconds", *keys}
    for arguments, text in (
        (["run", path], "models:/test/1 (@champion)"),
        (["inspect", path], "blue 100"),
        (["init", str(tmp_path / "edges.parquet")], "level: link"),
    ):
        assert main(arguments) == 0
        assert text in capsys.readouterr().out
    assert main(["demo", str(tmp_path)]) == 2
    assert main(["run", write(tmp_path / "x" / "bad.yaml", "a: [")]) == 2


def test_two_runs_that_start_together_both_finish(tmp_path):
    path = save_config(tmp_path, node_job(tmp_path))
    runs = [subprocess.Popen([*COMMAND, "run", path, "--json"], stdout=subprocess.PIPE) for _ in range(2)]
    models = [json.loads(run.communicate()[0])["model"] for run in runs]
    assert sorted((model["version"], model["champion"]) for model in models) == [(1, True), (2, False)]


def test_building_a_graph_loads_neither_torch_nor_mlflow(tmp_path):
    script = (
        "import sys, pipeline; pipeline.inspect(sys.argv[1])\n"
        "assert not {'torch', 'mlflow', 'dgl'} & set(sys.modules)"
    )
    assert (
        subprocess.run(
            [sys.executable, "-c", script, save_config(tmp_path, node_job(tmp_path))], check=False
        ).returncode
        == 0
    )


def test_the_python_in_the_docs_runs(tmp_path):
    pages = [(ROOT / "docs" / name).read_text() for name in ("serving.md", "python.md")]
    code = "\n".join(
        ["import pipeline; pipeline.demo()", *re.findall(r"(?s)```python\n(.*?)```", "\n".join(pages))]
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.index("C-00007") < printed.index("C-00003") < printed.index("torch.Size")


def test_doctor_names_what_fails(tmp_path, capsys):
    path = save_config(tmp_path, node_job(tmp_path))
    assert main(["doctor", path]) == 0
    assert main(["doctor", path, "graph.edges.path=absent.csv"]) == 1
    [failed] = [line for line in capsys.readouterr().out.splitlines() if "FAILED" in line]
    assert (failed.startswith("inputs"), "absent.csv" in failed) == (True, True)


def test_bash_completes_commands(capsys):
    assert main(["completion", "bash"]) == 0
    typing = 'COMP_WORDS=(graphmill models ro); COMP_CWORD=2; _shtab_graphmill; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash", "-c", capsys.readouterr().out + typing], text=True).split() == [
        "rollback"
    ]
