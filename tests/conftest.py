import os
import sys

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["SE_AVOID_STATS"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# Test workers share the cores, and a spinning thread would hold one up.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# With no NVIDIA driver, Triton's kernels run in its interpreter.
if not os.path.exists("/dev/nvidiactl"):  # noqa: PTH110
    os.environ["TRITON_INTERPRET"] = "1"

from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


@pytest.fixture
def data():
    """The folder of public graphs."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public graphs are not in {folder}")
    return folder


@pytest.fixture(autouse=True)
def no_tracking_store_is_left_set():
    yield
    if mlflow := sys.modules.get("mlflow"):
        mlflow.set_tracking_uri(None)
        mlflow.set_registry_uri(None)
    os.environ.pop("MLFLOW_REGISTRY_URI", None)  # which MLflow leaves there, for servers to inherit
