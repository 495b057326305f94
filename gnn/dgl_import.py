"""DGL, imported so that it works on current torch. Import `dgl` from here alone."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch


def _graphbolt_can_load() -> bool:
    spec = find_spec("dgl")
    if spec is None or spec.origin is None:
        return False
    binaries = Path(spec.origin).parent / "graphbolt"
    return any(binaries.glob(f"*graphbolt_pytorch_{torch.__version__.split('+')[0]}.*"))


os.environ["DGLBACKEND"] = "pytorch"
# `import dgl` pulls in GraphBolt, whose binary is tied to one torch release. DGL's core is not.
if not _graphbolt_can_load():
    sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))

import dgl  # noqa: E402

__all__ = ["dgl"]
