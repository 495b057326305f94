# Recommendations from a bipartite edge list: ten new items for each user. Write it first: python conf/recommend.py
name: recommend
workdir: ../work/recommend
graph:
  edges: {path: ../work/recommend/purchases.csv, relation: buys, src: user, dst: item, src_type: user, dst_type: item}
task: {level: link}
