# Four ranks. Afterwards, `tokenwire report /results/run-1` on the same volume merges their records.
apiVersion: batch/v1
kind: Job
metadata:
  name: tokenwire
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A rank that started again would belong to no run.
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext:
        fsGroup: 1000
      containers:
        - name: tokenwire
          image: tokenwire # Built from the Dockerfile beside this file.
          args:
            - run
            - --distributed
            - --base-url=http://vllm:8000
            - --request-rate=400
            - --duration=60
            - --result-dir=/results/run-1
          env:
            # Kubernetes gives each pod its index, but not their number.
            - name: JOB_COMPLETIONS
              value: "4"
          # A CPU limit would throttle the loop, so there is only a request.
          resources:
            requests:
              cpu: "2"
              memory: 1Gi
          volumeMounts:
            - name: results
              mountPath: /results
      volumes:
        - name: results
          persistentVolumeClaim:
            claimName: tokenwire-results # ReadWriteMany
