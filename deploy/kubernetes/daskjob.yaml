# One sweep on a cluster of its own, which the operator deletes when the job ends.
# After exit code 4, delete the DaskJob and apply it again: it resumes from its checkpoint.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dkselect-sweep
spec:
  job:
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 14400
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - {name: scratch, emptyDir: {}}
        - {name: tls, secret: {secretName: dkselect-tls, defaultMode: 288}} # 0440
      containers:
        - name: job
          image: dkselect
          args:
            - select
            - s3://my-bucket/features.zarr
            - --out=s3://my-bucket/run
            - --labels=s3://my-bucket/labels.zarr
            - --scheduler=tls://dkselect-sweep-scheduler:8786
          env:
            # All pods start together, and the others may be waiting for a node or for the image.
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 5m}
            - {name: DASK_DKSELECT__WORKER_TIMEOUT, value: 10m}
          envFrom: &storage
            - secretRef: {name: dkselect-storage}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: scratch, mountPath: /tmp}
            - {name: tls, mountPath: /etc/dask, readOnly: true}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          volumes: *volumes
          containers:
            - name: scheduler
              image: dkselect
              command: [dask, scheduler]
              args: [--host=$(POD_IP), --port=8786, --protocol=tls, --no-dashboard, "--dashboard-address=127.0.0.1:8787"]
              env:
                - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              startupProbe:
                tcpSocket: {port: tcp-comm}
                periodSeconds: 2
                failureThreshold: 60
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {cpu: "1", memory: 4Gi}
              securityContext: *container-security
              volumeMounts: *mounts
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: dkselect-sweep
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          volumes: *volumes
          containers:
            - name: worker
              image: dkselect
              command: [dask, worker]
              # Dask takes its threads and memory from the container's limits.
              args: [--name=$(DASK_WORKER_NAME), --host=$(POD_IP), --no-dashboard, "--dashboard-address=127.0.0.1:0"]
              env:
                - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
                # The operator would set a tcp:// address.
                - {name: DASK_SCHEDULER_ADDRESS, value: "tls://dkselect-sweep-scheduler:8786"}
              envFrom: *storage
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
              securityContext: *container-security
              volumeMounts: *mounts
