# Fraud on typed, dated CSV files. Write them first: python conf/payments.py
name: payments
workdir: ../work/payments
graph:
  nodes: {path: ../work/payments/accounts.csv, type: account, id: account, features: [age, plan]}
  edges:
    path: ../work/payments/payments.csv
    relation: pays
    src: account
    dst: merchant
    src_type: account
    dst_type: merchant
    time: time
    features: [amount]
task: {labels: {path: ../work/payments/labels.csv, id: account, time: time}, label: fraud, type: account}
sampler: {window: 60d}
