# Your own layer: skip_conv.py lies beside this file, and is trained, registered and scored like ours.
name: cora-own-layer
workdir: ../work/cora
graph:
  nodes: {path: ../../shared/data/cora/nodes.parquet, features: [features]}
  edges: {path: ../../shared/data/cora/edges.parquet, undirected: true}
task: {level: node, label: label, split: split}
model: {kind: "skip_conv:SkipConv", hidden: 32, arguments: {heads: 2}}
predict: {output: own_layer}
