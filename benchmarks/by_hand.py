"""The script that people write today: tables to a partitioned DGL graph, with pandas and METIS.

python -m benchmarks.by_hand FOLDER PARTS
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from gnn.dgl_import import dgl

folder, parts = Path(sys.argv[1]), int(sys.argv[2])
nodes, edges = pd.read_parquet(folder / "nodes.parquet"), pd.read_parquet(folder / "edges.parquet")
# One factorize over all three columns is several times faster than Index.get_indexer on text.
codes, _ = pd.factorize(pd.concat([nodes["id"], edges["src"], edges["dst"]], ignore_index=True))
src, dst = torch.from_numpy(codes[len(nodes) :]).chunk(2)
del edges
graph = dgl.to_bidirected(dgl.graph((src, dst), num_nodes=len(nodes)))
del codes, src, dst
part = dgl.metis_partition_assignment(graph, parts)
graph.ndata["feat"] = torch.tensor(nodes.filter(regex=r"^f\d+$").to_numpy(np.float32))
graph.ndata["label"] = torch.tensor(nodes["label"].to_numpy())
graph.ndata["train_mask"] = torch.tensor((nodes["split"] == "train").to_numpy())
# It saves the assignment and doesn't renumber, which Graphmill also does in its time.
graph.ndata["part"] = part
dgl.save_graphs(str(folder / "by_hand.bin"), [graph])
nodes[["id"]].to_parquet(folder / "by_hand_ids.parquet")
print(json.dumps({"edges": graph.num_edges()}))
