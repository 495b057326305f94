"""The schedule, on a fake clock and for real, and its exports."""

import ast
import json
import os
import re
import shutil
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from zoneinfo import ZoneInfo

import psutil
import pytest
from ruamel.yaml import YAML

import pipeline
from pipeline import UserError
from pipeline.cli import main
from pipeline.config.operation import ScheduleConfig
from pipeline.retraining import schedule
from pipeline.retraining.exports import FORMS
from tests.conftest import ROOT
from tests.jobs import config_for, node_job, save_config, write

BERLIN = ZoneInfo("Europe/Berlin")


class FakeClock:
    def __init__(self, *start):
        self.time = datetime(*start, tzinfo=UTC)

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += timedelta(seconds=seconds)


def starts(folder, clock, runs, takes=60, cron="30 2 * * *"):
    config = pipeline.load_config(
        config_for(folder, "e.csv", schedule={"cron": cron, "timezone": BERLIN.key})
    )
    entries = schedule.serve(config, lambda: clock.sleep(takes) or {"status": "ok"}, clock, runs)
    return [f"{datetime.fromisoformat(entry['started']).astimezone(BERLIN):%d %H:%M %Z}" for entry in entries]


def test_one_run_a_day_across_both_clock_changes(tmp_path):
    assert starts(tmp_path / "spring", FakeClock(2027, 3, 27), 3) == [
        "27 02:30 CET",
        "28 03:00 CEST",
        "29 02:30 CEST",
    ]
    assert starts(tmp_path / "autumn", FakeClock(2027, 10, 30), 3) == [
        "30 02:30 CEST",
        "31 02:30 CEST",
        "01 02:30 CET",
    ]
    # Started within the repeated hour, after the first 02:30.
    assert starts(tmp_path / "within", FakeClock(2027, 10, 31, 1, 10), 1) == ["01 02:30 CET"]


def test_one_run_makes_up_for_downtime_or_for_a_long_run(tmp_path):
    starts(tmp_path, FakeClock(2027, 1, 1), 1)
    assert starts(tmp_path, FakeClock(2027, 1, 9, 11), 2) == ["09 12:00 CET", "10 02:30 CET"]
    assert starts(tmp_path / "long", FakeClock(2027, 1, 1), 2, 3.5 * 3600, "0 * * * *") == [
        "01 02:00 CET",
        "01 05:30 CET",
    ]


def test_a_run_that_never_ends_is_timed_out_and_reported_and_later_ones_run(tmp_path, monkeypatch):
    posted = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    monkeypatch.setattr(schedule, "Clock", lambda: FakeClock(2027, 1, 1))
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hooks = {"on_failure": "tee 'said $HOME.json'", "webhook": f"http://127.0.0.1:{server.server_port}/x"}
        path = save_config(tmp_path, node_job(tmp_path, schedule=hooks))
        before = set(psutil.Process().children())
        pipeline.schedule(
            path, "schedule.timeout=2s", "train.epochs=1000000", "train.patience=1000000", runs=1
        )
        server.shutdown()
    assert set(psutil.Process().children()) <= before
    assert posted == [json.loads((tmp_path / "said $HOME.json").read_text())]
    assert main(["schedule", path, "--runs=1"]) == 0
    runs = pipeline.schedule_history(path)["runs"]
    assert [(run["status"], run.get("champion")) for run in runs] == [("timed out", None), ("ok", 1)]


def test_on_the_real_clock(tmp_path):
    path = save_config(tmp_path, config_for(tmp_path, "absent.csv", schedule={"cron": "* * * * *"}))
    [run] = pipeline.schedule(path, runs=1)["runs"]
    assert (run["status"], "No file is at" in run["error"]) == ("failed", True)
    assert (
        timedelta(0)
        <= datetime.fromisoformat(run["started"]) - datetime.fromisoformat(run["due"])
        < timedelta(seconds=5)
    )


@pytest.fixture
def exported(tmp_path):
    folder = tmp_path / 'it\'s 100% "$HOME" {{ x }}'
    path = save_config(
        folder, config_for(folder, "e.csv", schedule={"cron": "30 2 1 * 1-5", "timezone": BERLIN.key})
    )
    return path, lambda form: pipeline.export_schedule(path, form, "train.lr=0.1")["files"]


def test_exports_keep_the_users_text(exported, tmp_path):
    path, export = exported
    wanted = ["retrain", path, "train.lr=0.1"]
    command = export("cron")["graphmill-test.crontab"].splitlines()[-1].split(" ", 5)[5]
    assert "%" not in command.replace("\\%", "")
    os.chmod(write(tmp_path / "timeout", '#!/bin/sh\nprintf "%s\\n" "$@"'), 0o755)  # noqa: PTH101
    echoed = subprocess.check_output(
        ["/bin/sh", "-c", command.replace("\\%", "%")], env={"PATH": str(tmp_path)}, text=True
    )
    assert echoed.splitlines()[3:] == wanted
    job = YAML(typ="safe").load(export("kubernetes")["graphmill-test.yaml"])["spec"]
    [container] = job["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert ([word.replace("$$", "$") for word in container["command"][1:]], job["concurrencyPolicy"]) == (
        wanted,
        "Forbid",
    )
    dag = ast.parse(export("airflow")["graphmill_test.py"])
    assert (
        next(ast.literal_eval(line.value) for line in dag.body if isinstance(line, ast.Assign))[1:] == wanted
    )
    with pytest.raises(UserError, match="credential"):
        pipeline.export_schedule(path, "cron", "tracking.uri=https://me:secret@tracking.invalid")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_units_and_agrees_on_the_times(exported, tmp_path):
    files = exported[1]("systemd")
    checked = subprocess.run(
        ["systemd-analyze", "verify", *(write(tmp_path / name, text) for name, text in files.items())],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "graphmill" not in checked.stderr
    calendars = [
        line.partition("=")[2] for line in files["graphmill-test.timer"].splitlines() if "OnCalendar" in line
    ]
    options = "--iterations=30", "--base-time=2027-04-20 00:00:00 UTC"
    listing = subprocess.check_output(
        ["systemd-analyze", "calendar", *options, *calendars], env=os.environ | {"TZ": "UTC"}, text=True
    )
    ours = [datetime(2027, 4, 20, tzinfo=UTC)]
    for _ in range(20):
        ours.append(schedule.next_due(ScheduleConfig(cron="30 2 1 * 1-5", timezone=BERLIN.key), ours[-1]))
    assert sorted(set(re.findall(r"(\d{4}-\S+ \S+) UTC", listing)))[:20] == [
        f"{due:%Y-%m-%d %H:%M:%S}" for due in ours[1:]
    ]


def test_the_examples_are_what_export_writes(monkeypatch):
    monkeypatch.setattr("sys.executable", "/opt/graphmill/bin/python")
    files = {}
    for form in FORMS:
        files |= pipeline.export_schedule(
            ROOT / "conf" / "payments.yaml",
            form,
            "schedule.cron=30 2 * * *",
            "schedule.timezone=Europe/Berlin",
        )["files"]
    written = {name: text.replace(str(ROOT / "conf"), "/srv/payments") for name, text in files.items()}
    assert {
        path.name: path.read_text() for path in (ROOT / "workflows" / "schedules").glob("graphmill*")
    } == written
