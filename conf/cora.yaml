# Node classification: the topic of each paper in the Cora citation graph, on its public split.
name: cora
workdir: ../work/cora
graph:
  nodes: {path: ../../shared/data/cora/nodes.parquet, id: id, features: [features]}
  edges: {path: ../../shared/data/cora/edges.parquet, src: src, dst: dst, undirected: true}
  partitions: 4
task: {level: node, label: label, split: split}
model: {kind: gcn, layers: 2, hidden: 64, dropout: 0.8, input_dropout: 0.8}
sampler: {fanouts: [10, 10]}
train: {epochs: 300, batch_size: 1024, lr: 0.01, weight_decay: 0.001, patience: 50, metric: loss}
