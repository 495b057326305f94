"""The schedule, for other schedulers. Each calls `graphmill retrain`, and users' text stays text in it."""

import io
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from datetime import datetime
from os import PathLike
from pathlib import Path

from cronsim import CronSim
from ruamel.yaml import YAML

from pipeline.config.load import load_config
from pipeline.config.operation import ScheduleConfig
from pipeline.errors import UserError, suggest

Files = dict[str, str]
_WEEKDAYS = ("Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def _seconds(settings: ScheduleConfig) -> int:
    return max(1, int(settings.timeout.total_seconds()))


def _crontab(name: str, settings: ScheduleConfig, command: list[str]) -> Files:
    command = ["timeout", "--kill-after=60", str(_seconds(settings)), *command]
    # Cron takes % for a line break. Outside the shell's quotes, a backslash is safe from both.
    words = " ".join(r"\%".join(map(shlex.quote, word.split("%"))) for word in command)
    note = "# Debian's cron ignores CRON_TZ, and uses the machine's time zone."
    return {f"{name}.crontab": f"{note}\nCRON_TZ={settings.timezone}\n{settings.cron} {words}\n"}


def _calendars(settings: ScheduleConfig) -> list[str]:
    times = CronSim(settings.cron, datetime(2000, 1, 1))

    def listed(values: Iterable, count: int) -> str:
        return (
            "*" if len(ordered := sorted(values)) == count else ",".join(f"{value:02}" for value in ordered)
        )

    weekdays = list(dict.fromkeys(_WEEKDAYS[day] for day in sorted(map(int, map(str, times.weekdays)))))
    week, days = "" if len(weekdays) == 7 else f"{','.join(weekdays)} ", listed(times.days, 31)
    clock = f"{listed(times.hours, 24)}:{listed(times.minutes, 60)}:00 {settings.timezone}"
    # Where cron is given both a day and a weekday, either will do.
    pairs = [(week, days)] if times.day_and else [("", days), (week, "*")]
    return [f"{when}*-{listed(times.months, 12)}-{day} {clock}" for when, day in pairs]


def _systemd(name: str, settings: ScheduleConfig, command: list[str]) -> Files:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$"})
    words = " ".join(f'"{word.translate(escapes)}"' for word in command)
    calendars = "".join(f"OnCalendar={calendar}\n" for calendar in _calendars(settings))
    return {
        f"{name}.service": f"[Unit]\nDescription=Retrain with Graphmill\n\n"
        f"[Service]\nType=oneshot\nExecStart={words}\nTimeoutStartSec={_seconds(settings)}\n",
        f"{name}.timer": f"[Unit]\nDescription=Retrain with Graphmill\n\n"
        f"[Timer]\n{calendars}Persistent=true\n\n[Install]\nWantedBy=timers.target\n",
    }


def _kubernetes(name: str, settings: ScheduleConfig, command: list[str]) -> Files:
    container = {
        "name": "retrain",
        "image": "graphmill:latest",
        "command": ["graphmill", *(word.replace("$", "$$") for word in command[1:])],
        "volumeMounts": [{"name": "data", "mountPath": str(Path(command[2]).parent)}],
    }
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "graphmill"}}]
    pod = {"restartPolicy": "Never", "containers": [container], "volumes": volumes}
    job = {
        "activeDeadlineSeconds": _seconds(settings),
        "backoffLimit": 1,
        "template": {"metadata": {"labels": {"graphmill-client": "true"}}, "spec": pod},
    }
    spec = {"schedule": settings.cron, "timeZone": settings.timezone, "concurrencyPolicy": "Forbid"}
    manifest = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}}
    writer, text = YAML(), io.StringIO("# Set the image, and the claim that holds the config's folder.\n")
    text.seek(0, io.SEEK_END)
    writer.width = sys.maxsize
    writer.dump(manifest | {"spec": spec | {"jobTemplate": {"spec": job}}}, text)
    return {f"{name}.yaml": text.getvalue()}


_DAG = '''"""Retrains with Graphmill, which has an environment of its own. For Airflow 3."""

import subprocess
from datetime import timedelta

import pendulum
from airflow.sdk import dag, task

COMMAND = {command!r}  # fmt: skip


@dag(
    dag_id="{name}",
    schedule="{cron}",
    start_date=pendulum.datetime(2025, 1, 1, tz="{zone}"),
    catchup=False,
    max_active_runs=1,
)
def retraining() -> None:
    @task(execution_timeout=timedelta(seconds={seconds}), retries=1)
    def retrain() -> None:
        subprocess.run(COMMAND, check=True)

    retrain()


retraining()
'''


def _airflow(name: str, settings: ScheduleConfig, command: list[str]) -> Files:
    values = {"cron": settings.cron, "zone": settings.timezone, "seconds": _seconds(settings)}
    return {f"{name.replace('-', '_')}.py": _DAG.format(name=name, command=command, **values)}


FORMS: dict[str, Callable[[str, ScheduleConfig, list[str]], Files]] = {
    "cron": _crontab,
    "systemd": _systemd,
    "kubernetes": _kubernetes,
    "airflow": _airflow,
}


def export_schedule(config: str | PathLike[str], form: str, *overrides: str) -> dict[str, Files]:
    """The `files` by name, for `cron`, `systemd`, `kubernetes` or `airflow`."""
    if form not in FORMS:
        raise UserError(f"There is no export for {form!r}. {suggest(form, FORMS)}")
    loaded = load_config(config, overrides)
    passed = [one for one in overrides if not one.startswith("schedule.")]
    command = [
        str(Path(sys.executable).with_name("graphmill")),
        "retrain",
        str(Path(config).absolute()),
        *passed,
    ]
    if any(re.search(r"[\x00-\x1f]|://[^/]*@|://.*\?", word) for word in command):
        raise UserError(
            "A line break or a credential can't go on a command line. Put that setting in the config."
        )
    if re.search(r"#|(?<![a-z])l", loaded.schedule.cron.lower()):
        raise UserError(
            "Other schedulers don't know `L` or `#` in a cron expression. Use `graphmill schedule`."
        )
    name = f"graphmill-{re.sub('[^a-z0-9]+', '-', loaded.name.lower())}"[:52].strip("-")
    return {"files": FORMS[form](name, loaded.schedule, command)}
