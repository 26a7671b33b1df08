# Set the image here and the bucket in each job, then:  kubectl apply -k deploy/kubernetes
# Needs the Dask operator and two secrets; see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dkselect
resources: [namespace.yaml, networkpolicy.yaml, daskjob.yaml, cronjob.yaml]
images:
  - name: dkselect
    newName: registry.example/dkselect
    newTag: 0.1.0
