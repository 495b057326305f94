"""Cora as a plain DGL script: read, train a GCN, log and register the model, and write predictions."""

import sys

import mlflow
import numpy as np
import pandas as pd
import torch
from torch import nn

from gnn.dgl_import import dgl

source, work, epochs = sys.argv[1], sys.argv[2], int(sys.argv[3])
nodes, edges = (pd.read_parquet(f"{source}/{name}.parquet") for name in ("nodes", "edges"))
ends = [torch.tensor(pd.Index(nodes["id"]).get_indexer(edges[end])) for end in ("src", "dst")]
graph = dgl.add_self_loop(dgl.to_bidirected(dgl.graph(tuple(ends), num_nodes=len(nodes))))
x = nn.functional.normalize(torch.tensor(np.stack(nodes["features"]), dtype=torch.float32))
codes, classes = pd.factorize(nodes["label"])
labels = torch.tensor(codes)
train, val = (torch.tensor((nodes["split"] == name).to_numpy()) for name in ("train", "val"))
model = nn.ModuleList([dgl.nn.GraphConv(x.shape[1], 64), dgl.nn.GraphConv(64, len(classes))])
optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)


def forward(training):
    return model[1](graph, nn.functional.dropout(model[0](graph, x).relu(), 0.5, training))


mlflow.set_tracking_uri(f"sqlite:///{work}/mlflow.db")
with mlflow.start_run(experiment_id=mlflow.create_experiment("cora", f"{work}/artifacts")):
    for epoch in range(epochs):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(forward(True)[train], labels[train])
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            predicted = forward(False).argmax(dim=1)
        mlflow.log_metrics(
            {"loss": loss.item(), "accuracy": (predicted == labels)[val].float().mean().item()}, epoch
        )
    options = {"serialization_format": "pickle", "pip_requirements": ["torch", "dgl"]}
    mlflow.pytorch.log_model(model, name="model", registered_model_name="cora", **options)
pd.DataFrame({"id": nodes["id"], "prediction": classes[predicted.numpy()]}).to_parquet(
    f"{work}/predictions.parquet"
)
print("{}")
