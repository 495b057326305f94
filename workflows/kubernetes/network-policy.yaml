# Only the cluster's own pods, the operator, and pods labelled as its clients may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: graphmill
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: graphmill}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: graphmill}
        - podSelector:
            matchLabels: {graphmill-client: "true"}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
