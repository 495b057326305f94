# Images as graphs: each pixel touches its 8 neighbours. Run `python conf/digits.py` first.
name: digits
workdir: ../work/digits
graph:
  nodes: {path: ../work/digits/pixels.parquet, graph: image, features: [ink, row, column]}
  edges: {path: ../work/digits/touches.parquet, undirected: true}
  graphs: {path: ../work/digits/images.parquet}
task: {level: graph, label: digit}
model: {kind: sage, layers: 3, hidden: 48, dropout: 0, pooling: max, normalize: layer}
train: {epochs: 20}
