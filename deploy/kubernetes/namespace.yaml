apiVersion: v1
kind: Namespace
metadata:
  name: dkselect
  labels:
    pod-security.kubernetes.io/enforce: restricted
