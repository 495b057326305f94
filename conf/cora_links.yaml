# Link prediction: the five papers that each paper most likely should cite, and an embedding of each.
name: cora-links
workdir: ../work/cora
graph:
  nodes: {path: ../../shared/data/cora/nodes.parquet, features: [features]}
  edges: {path: ../../shared/data/cora/edges.parquet, undirected: true}
task: {level: link, split: [0.85, 0.05, 0.1]}
predict: {output: links, top_k: 5, embeddings: true}
