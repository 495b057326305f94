"""Timing a whole process, and printing tables."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

DOCS = Path(__file__).parents[1] / "docs"
GRAPHMILL = Path(sys.executable).with_name("graphmill")


@dataclass
class Measured:
    seconds: float
    gigabytes: float  # peak resident memory of the process and its children, mapped files included
    output: dict


def run_python(*arguments, environment=(), python=sys.executable):
    """The program prints one JSON object as its last line."""
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            [python, *map(str, arguments)], stdout=output, env=os.environ | dict(environment)
        )
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with (
                suppress(psutil.Error, OSError, StopIteration),
                Path(f"/proc/{process.pid}/status").open() as status,
            ):
                own = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
                peak = max(
                    peak, own + sum(child.memory_info().rss for child in watched.children(recursive=True))
                )
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        if process.returncode:
            raise SystemExit(f"{arguments} failed")
        output.seek(0)
        return Measured(seconds, peak / 1e9, json.loads(output.read().splitlines()[-1]))


def run_graphmill(command, config):
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config, file)
        file.flush()
        return run_python(GRAPHMILL, command, file.name, "--json")


def publish_table(section, header, rows):
    """Prints it, and puts it under its marker in docs/benchmarks.md."""
    table = "".join(
        "| " + " | ".join(map(str, row)) + " |\n" for row in (header, ["---"] * len(header), *rows)
    )
    print(table, flush=True)
    page, marker = DOCS / "benchmarks.md", f"<!-- {section} -->\n"
    page.write_text(re.sub(rf"{marker}(\|.*\n)*", lambda _: marker + table, page.read_text()))
