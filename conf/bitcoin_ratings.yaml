# Edge regression: how much one trader trusts another, from -10 to 10. The file has no header.
# Each rating is predicted from the ratings before it, and the latest ones are the test.
name: bitcoin-ratings
workdir: ../work/bitcoin
graph:
  edges: {path: ../../shared/data/bitcoin_otc/soc-sign-bitcoinotc.csv, src: 0, dst: 1, time: 3, reverse: true}
task: {level: edge, label: 2, objective: regression}
train: {epochs: 30}
