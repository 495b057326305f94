"""Running `retrain` by the clock, one run at a time, with a history."""

import json
import logging
import pickle
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import requests
from cronsim import CronSim

from pipeline.config.job import Config
from pipeline.config.load import ConfigSource, load_config
from pipeline.config.operation import ScheduleConfig
from pipeline.errors import RunError, UserError
from pipeline.launch.child import Parent
from pipeline.launch.children import Children
from pipeline.launch.hosting import Child
from pipeline.store.artifact import fingerprint
from pipeline.store.files import commit, committed, only_one

log = logging.getLogger("graphmill")
Entry = dict[str, Any]
_REMEMBERED = 1000
_NAP_SECONDS = 30  # so that a suspended machine, or a clock that was set, is soon noticed
_HOOK_SECONDS, _GRACE_SECONDS = 60, 20


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def next_due(settings: ScheduleConfig, after: datetime) -> datetime:
    """As cron has it: a time that the clocks skip comes just after, and one that they repeat comes once."""
    times = CronSim(settings.cron, after.astimezone(ZoneInfo(settings.timezone)))
    return next(due for local in times if (due := local.astimezone(UTC)) > after)


def _path(config: Config) -> Path:
    return config.root / "schedules" / f"{fingerprint(config.name)}.json"


def _state(config: Config) -> dict[str, Any]:
    return json.loads(committed(_path(config)) or b'{"runs": []}')


def schedule_history(config: ConfigSource, *overrides: str) -> dict[str, Any]:
    """The schedule's last runs, oldest first, and when the next one is due."""
    loaded = load_config(config, overrides)
    return {"runs": _state(loaded)["runs"], "next": next_due(loaded.schedule, Clock().now()).isoformat()}


def _retrain(source: ConfigSource, overrides: tuple[str, ...], parent: Parent) -> Any:
    from pipeline.api import retrain

    parent.relay_log()
    return retrain(source, *overrides)


def _run_apart(source: ConfigSource, overrides: tuple[str, ...], seconds: float) -> Entry:
    """In a process of its own, which can be ended, reads the config anew, and gives its memory back."""
    with Children() as children:
        children.start(
            "The run", Child(pickle.dumps(partial(_retrain, source, overrides)), {}, grace=_GRACE_SECONDS)
        )
        try:
            for kind, value in children.messages(seconds):
                if kind == "done":
                    return {
                        "status": "ok",
                        "outcome": value["retrain"]["status"],
                        "champion": value["model"]["version"],
                    }
                log.log(*value)
        except TimeoutError:
            pass
        except (UserError, RunError, OSError) as error:
            return {"status": "failed", "error": str(error)}
    return {"status": "timed out", "error": f"It was ended after {seconds:g} s."}


def _alert(config: Config, entry: Entry) -> None:
    """A hook that fails stops neither the other nor the schedule."""
    settings = config.schedule
    message = entry | {
        "name": config.name,
        "text": f"Retraining {config.name} {entry['status']}: {entry['error']}",
    }
    if settings.on_failure:
        try:
            options: dict[str, Any] = {"stdout": 2, "timeout": _HOOK_SECONDS, "cwd": config.code}
            subprocess.run(settings.on_failure, input=json.dumps(message).encode(), check=True, **options)
        except (OSError, subprocess.SubprocessError) as error:
            log.warning(f"schedule.on_failure failed: {type(error).__name__}")
    if settings.webhook:
        try:
            requests.post(settings.webhook, json=message, timeout=_HOOK_SECONDS).raise_for_status()
        except requests.RequestException as error:  # whose text has the URL, which is a secret
            log.warning(f"schedule.webhook failed: {type(error).__name__}")


def serve(config: Config, run: Callable[[], Entry], clock: Clock, most: int | None = None) -> list[Entry]:
    """However many times were missed, one run makes up for them."""
    state, done = _state(config), list[Entry]()

    def save() -> None:
        commit(_path(config), json.dumps(state | {"runs": state["runs"][-_REMEMBERED:]}).encode())

    for entry in state["runs"]:
        entry["status"] = "interrupted" if entry["status"] == "running" else entry["status"]
    state.setdefault("covered", clock.now().isoformat())
    save()
    while most is None or len(done) < most:
        due = next_due(config.schedule, datetime.fromisoformat(state["covered"]))
        log.info(f"Next run: {due.astimezone(ZoneInfo(config.schedule.timezone)):%Y-%m-%d %H:%M %Z}")
        while (left := (due - clock.now()).total_seconds()) > 0:
            clock.sleep(min(left, _NAP_SECONDS))
        entry = {"due": due.isoformat(), "started": clock.now().isoformat(), "status": "running"}
        state["runs"].append(entry)
        with suppress(OSError):  # if the storage is down, so is the run, and that is what to report
            save()
        entry |= run() | {"finished": clock.now().isoformat()}
        state["covered"] = entry["started"]
        log.log(
            logging.INFO if entry["status"] == "ok" else logging.WARNING,
            f"Run {entry['status']}: {entry.get('error') or entry.get('outcome')}",
        )
        if entry["status"] != "ok":
            _alert(config, entry)
        with suppress(OSError):
            save()
        done.append(entry)
    return done


def schedule(config: ConfigSource, *overrides: str, runs: int | None = None) -> dict[str, Any]:
    """Retrain whenever `schedule.cron` says so: for ever, or that many times."""
    loaded = load_config(config, overrides)
    run = partial(_run_apart, config, overrides, loaded.schedule.timeout.total_seconds())
    with only_one(_path(loaded), f"`schedule` of {loaded.name}"):
        return {"runs": serve(loaded, run, Clock(), runs)}
