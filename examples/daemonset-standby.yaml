# A DaemonSet with a placeholder beside each of its pods. This covers restarts, abrupt loss and surge rollouts,
# and costs a second 100m and 128Mi on every node.
#
# Try: kubectl rollout restart daemonset node-agent; reserver status
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-agent
  annotations:
    # On the DaemonSet, not on its template, so adding it restarts nothing.
    reserver.dev/reserve: standby
spec:
  selector:
    matchLabels: {app: node-agent}
  template:
    metadata:
      labels: {app: node-agent}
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
