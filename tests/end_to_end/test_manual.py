"""The manual's commands, and the examples that a newcomer starts from. Fraud is in test_dated.py."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.csv
import pytest

import pipeline
from pipeline.cli import main
from pipeline.onboarding.demo import generate
from tests.conftest import ROOT
from tests.jobs import write


@pytest.fixture
def run_page(tmp_path, monkeypatch, capsys):
    """A YAML block whose first line names a file is saved as that file. Ours run in this process."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        command, _, file = line.partition(" > ")
        if not command.startswith("graphmill"):
            return subprocess.check_output(line, shell=True, text=True)
        assert main(shlex.split(command, comments=True)[1:]) == 0, line
        return write(Path(file.split()[0]), capsys.readouterr().out) if file else capsys.readouterr().out

    def run_all(page, *skipped):
        printed = []
        for kind, text in re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / page).read_text()):
            if kind == "yaml" and (named := re.match(r"# (\S+\.yaml)", text)):
                write(Path(named[1]), text)
            printed += [
                run(line) for line in text.splitlines() if kind == "sh" and not line.startswith(skipped)
            ]
        return "".join(printed)

    return run_all


def test_the_readme(run_page, tmp_path):
    nodes, edges = generate().values()
    pyarrow.csv.write_csv(
        nodes.drop_columns("plan").append_column("churned", nodes["paperless"]).drop_columns("paperless"),
        tmp_path / "nodes.csv",
    )
    pyarrow.csv.write_csv(edges, tmp_path / "edges.csv")
    printed = run_page("README.md", "make ", "source ", "uv ")
    assert ("models:/" in printed, "nothing is new" in printed) == (True, True)


def test_the_tutorial(run_page):
    printed = run_page("docs/tutorial.md", "graphmill ui", "graphmill schedule job.yaml  ")
    assert all(words in printed for words in ("Tuned", "effect", "updated from the last store", "OnCalendar"))


def test_the_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([\w-]+))?\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
                assert anchor in {
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
                }, (page.name, anchor)


@pytest.mark.parametrize("name", ["payments", "recommend", "mutag"])
def test_a_first_job_takes_at_most_15_lines(name):
    assert (
        len([line for line in (ROOT / "conf" / f"{name}.yaml").read_text().splitlines() if line[0] != "#"])
        <= 15
    )


def test_recommendations(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "conf" / "recommend.py", tmp_path / "work" / "recommend"], check=True
    )
    result = pipeline.run(
        write(tmp_path / "conf" / "job.yaml", (ROOT / "conf" / "recommend.yaml").read_text()),
        "train.epochs=3",
    )
    offered = pd.read_parquet(result["predictions"])
    bought = pd.read_csv(tmp_path / "work" / "recommend" / "purchases.csv")
    assert result["metrics"]["test"]["hits_at_10"] > 0.7
    assert len(offered) == 30_000
    assert not set(zip(offered["src"], offered["dst"], strict=True)) & set(
        zip(bought["user"], bought["item"], strict=True)
    )


def test_molecules(data, tmp_path):
    result = pipeline.run(
        ROOT / "conf" / "mutag.yaml", f"workdir={tmp_path}", "task.folds=3", "train.epochs=30"
    )
    folds = result["metrics"]["folds_mean"]
    assert (folds["roc_auc"] > 0.8, folds["accuracy"] > 0.75) == (True, True)  # two thirds are of one class
