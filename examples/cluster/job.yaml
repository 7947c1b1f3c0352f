# Four ranks. Afterwards, `tokenwire report /results/run-1` on the same volume merges their records.
apiVersion: batch/v1
kind: Job
metadata:
  name: tokenwire
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A rank that started again would belong to no run, and one that fails must not end the others.
  # Kubernetes has this field by default from 1.29.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      # With the container's own securityContext, this meets the restricted Pod Security Standard.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tokenwire
          # Build it from the Dockerfile beside this file. Load it onto the nodes, or push it and
          # name your registry here.
          image: tokenwire:local
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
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
