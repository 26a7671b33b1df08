# Whoever reaches a Dask scheduler or worker can run code on it. So no pod of this namespace accepts a
# connection, except that a job's pods accept each other's.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-ingress
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dkselect-sweep
spec:
  # The operator labels each pod with its DaskJob's name.
  podSelector:
    matchLabels: {dask.org/cluster-name: dkselect-sweep}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: dkselect-sweep}
