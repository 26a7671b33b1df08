# Labels each night's data with the sweep's model, on one pod's threads, unless the data has drifted.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dkselect-nightly
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 4
      activeDeadlineSeconds: 14400
      podFailurePolicy:
        rules:
          # Bad usage, bad data and a failed gate would only happen again.
          - action: FailJob
            onExitCodes: {containerName: job, operator: In, values: [2, 3, 5]}
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget}]
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: scratch, emptyDir: {}}
          containers:
            - name: job
              image: dkselect
              args:
                - predict
                - s3://my-bucket/run
                - s3://my-bucket/today.zarr
                - --out=s3://my-bucket/today-labels.zarr
                - --overwrite
                - --max-distance-ratio=1.5
                - --json
              envFrom:
                - secretRef: {name: dkselect-storage}
              resources:
                requests: {cpu: "4", memory: 4Gi}
                limits: {cpu: "4", memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: scratch, mountPath: /tmp}
