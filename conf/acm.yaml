# Papers with words, and authors and subjects with no features (Wang et al. 2021).
name: acm
workdir: ../work/acm
graph:
  nodes: {path: ../../shared/data/acm/nodes_paper.parquet, type: paper, features: [features]}
  edges:
    - {path: ../../shared/data/acm/edges_paper_author.parquet, relation: by, src_type: paper, dst_type: author}
    - {path: ../../shared/data/acm/edges_paper_subject.parquet, relation: on, src_type: paper, dst_type: subject}
task: {label: label, split: split}
