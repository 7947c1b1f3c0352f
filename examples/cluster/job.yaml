# Runs one benchmark on four pods, each of which is a rank. Afterwards, run
# `tokenwire report /results/run-1` on the same volume to merge their records.
apiVersion: batch/v1
kind: Job
metadata:
  name: tokenwire
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A failed rank is not restarted, since it could not rejoin the run, and it does not end the other
  # ranks. This field is enabled by default from Kubernetes 1.29.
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
          # Build the image from the Dockerfile beside this file. Load it onto the nodes, or
          # push it and name your registry here.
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
            # Kubernetes gives each pod its index, but not the number of pods.
            - name: JOB_COMPLETIONS
              value: "4"
          # A CPU limit would throttle the client's event loop, so only a request is set.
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
