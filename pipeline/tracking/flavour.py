"""Saving a model as a standard pyfunc, with its signature, an example and its requirements."""

import re
import shutil
import tempfile
from importlib.metadata import requires, version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow import MlflowClient
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array

from gnn.model import ModelSpec
from pipeline.models.saved import CARD, RECORD, WEIGHTS, SavedModel
from pipeline.models.seen import SEEN
from pipeline.store.graph_store import Store
from pipeline.store.remote import shown
from pipeline.tracking.registry import FOLDER


def _requirements() -> list[str]:
    """Graphmill's own dependencies at the versions in use, less local suffixes such as `+cpu`."""
    names = [re.split(r"[^\w.-]", line)[0] for line in requires("graphmill") or () if "extra ==" not in line]
    return [f"{name}=={version(name).split('+')[0]}" for name in (*names, "distributed", "aiohttp")]


def _signature(spec: ModelSpec) -> ModelSignature:
    # An id, a time or a label may be a number or text.
    ids = [ColSpec(AnyType(), name) for name in spec.id_columns]
    inputs = ids + [ColSpec(AnyType(), "time", required=False)] * bool(spec.recall)
    outputs = [*ids, ColSpec(AnyType(), "prediction")]
    outputs += [ColSpec(Array(DataType.double), "probabilities")] * (
        spec.objective.kind in ("classification", "multilabel")
    )
    outputs.append(ColSpec(Array(DataType.double), "embedding", required=False))
    return ModelSignature(
        Schema(inputs), Schema(outputs), ParamSchema([ParamSpec("graph", DataType.string, "")])
    )


def log_pyfunc(
    client: MlflowClient,
    run_id: str,
    name: str,
    saved: SavedModel,
    store: Store,
    example: np.ndarray,
    record: bytes,
) -> None:
    """`example` has the nodes of a few examples."""
    spec = saved.card.spec
    ids = [
        store.ids(node_type, nodes).to_pylist() for node_type, nodes in zip(spec.ends, example.T, strict=True)
    ]
    with tempfile.TemporaryDirectory() as temporary:
        files, folder = Path(temporary) / FOLDER, Path(temporary) / "model"
        files.mkdir()
        for file in (CARD, WEIGHTS, SEEN):
            shutil.copy(saved.folder / file, files)
        (files / RECORD).write_bytes(record)
        mlflow.pyfunc.save_model(
            folder,
            python_model=str(Path(__file__).with_name("entry.py")),
            artifacts={FOLDER: str(files)},
            model_config={
                "store": "",
                "embeddings": False,
                "trained_on": shown(store.artifact.path),
                "name": name,
            },
            signature=_signature(spec),
            input_example=pd.DataFrame(dict(zip(spec.id_columns, ids, strict=True))),
            pip_requirements=_requirements(),
        )
        client.log_artifacts(run_id, str(folder), "model")
