# A bare Pod that is created again, in held room, after deletion, eviction or the loss of its node.
#
# The installer must allow reviving in the namespace that you apply this to:
#   helm upgrade reserver deploy/helm/reserver -n reserver-system --reuse-values --set 'reviveIn={NAMESPACE}'
#
# To be rid of the pod, remove the annotation first: kubectl annotate pod driver reserver.dev/revive-
apiVersion: v1
kind: Pod
metadata:
  name: driver
  annotations:
    reserver.dev/reserve: standby
    reserver.dev/revive: "true"
spec:
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: driver
      image: busybox:1.37
      command: [sh, -c, "trap exit TERM; while true; do sleep 1; done"]
      resources:
        requests: {cpu: 250m, memory: 256Mi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
