# Links between diseases and genes (Himmelstein et al. 2017). One node table holds both types.
name: disease_gene
workdir: ../work/disease_gene
graph:
  nodes: {path: ../../shared/data/disease_gene/nodes.parquet, type_column: type}
  edges: ../../shared/data/disease_gene/edges.parquet
task: {level: link}
