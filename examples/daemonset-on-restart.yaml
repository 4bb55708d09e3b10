# A DaemonSet whose room is held only while one of its pods is terminating, missing or Pending. Nothing sits idle.
# A pod that vanishes without warning (a forced deletion, an eviction by the kubelet) needs `standby` instead.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: metrics-agent
  annotations:
    reserver.dev/reserve: on-restart
spec:
  selector:
    matchLabels: {app: metrics-agent}
  template:
    metadata:
      labels: {app: metrics-agent}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: busybox:1.37
          command: [sh, -c, "trap exit TERM; while true; do sleep 1; done"]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
