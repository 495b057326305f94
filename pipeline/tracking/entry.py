"""The script that MLflow keeps with each model. Logging code in place of an instance needs no pickle."""

import mlflow

from pipeline.tracking.pyfunc import GraphmillModel

mlflow.models.set_model(GraphmillModel())
