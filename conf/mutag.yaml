# Graph classification: is a molecule mutagenic? Bond types reach the layers as edge features.
name: mutag
workdir: ../work/mutag
graph:
  nodes: {path: ../../shared/data/mutag/nodes.parquet, graph: graph, features: [atom]}
  edges: {path: ../../shared/data/mutag/edges.parquet, undirected: true, features: [bond]}
  graphs: {path: ../../shared/data/mutag/graphs.parquet, id: graph}
task: {level: graph, label: label, folds: 10}
model: {kind: gin, layers: 4, hidden: 32, dropout: 0, jumping: true, normalize: batch}
