"""The peers' own environments, and running cases on each side."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import run_python
from benchmarks.workloads import DATA

KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
# GraphBolt loads on no later torch, and DGL is fastest there too.
_DGL = "torch==2.2.1 dgl==2.1.0 torchdata==0.7.1 numpy<2 pandas<2.3 pydantic pyyaml setuptools"
# PyG's sampler is not on PyPI.
_PYG = "python=3.11 pyg-lib=0.4.0 pytorch_geometric=2.7.0 pytorch=2.7.1=cpu*"
_SIDES = {"Graphmill": "ours", "DGL": "with_dgl", "GraphBolt": "with_graphbolt", "PyG": "with_pyg"}


def _python(side):
    if side == "Graphmill":
        return sys.executable
    folder = DATA / "peers" / ("pyg" if side == "PyG" else "dgl")
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        if side != "PyG":
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *_DGL.split()], check=True)
        elif conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
            subprocess.run(
                [
                    conda,
                    "create",
                    "-qy",
                    "-p",
                    folder,
                    "--override-channels",
                    "-c",
                    "conda-forge",
                    *_PYG.split(),
                ],
                check=True,
            )
        else:
            raise SystemExit("PyG's sampler comes from conda-forge. Install micromamba, mamba or conda.")
        done.touch()
    return python


def run_side(side, cases):
    """A side is a name, with ", tuned" to have glibc keep freed memory."""
    name, _, tuned = side.partition(", ")
    environment = {
        "DGLBACKEND": "pytorch",
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "PYTHONWARNINGS": "ignore",
    }
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(cases, file)
        file.flush()
        program = "-m", f"benchmarks.sides.{_SIDES[name]}", file.name
        return run_python(
            *program, environment=environment | (KEEP_FREED_MEMORY if tuned else {}), python=_python(name)
        )
