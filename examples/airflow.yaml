# Airflow with the KubernetesExecutor: bursts of task pods fill every node, and take any room that comes free.
#
# The log agent keeps its room, so a restart in mid-burst leaves no node without one. A real agent mounts the node's
# logs; reserver copies no volumes, so that makes no difference to it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: airflow-log-agent
  annotations:
    reserver.dev/reserve: standby
spec:
  selector:
    matchLabels: {app: airflow-log-agent}
  template:
    metadata:
      labels: {app: airflow-log-agent}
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
---
# Task pods have no workload to annotate. A PodTemplate gives their shape, and starts nothing by itself.
# Give it the requests, node selector and tolerations of the executor's pod template file.
apiVersion: v1
kind: PodTemplate
metadata:
  name: airflow-task
  annotations:
    # Room for three tasks, which they take by preempting it. The displaced pods make the autoscaler add a node.
    reserver.dev/headroom: "3"
template:
  spec:
    securityContext:
      runAsNonRoot: true
      runAsUser: 65534
      seccompProfile: {type: RuntimeDefault}
    containers:
      - name: base
        image: busybox:1.37
        command: [sh, -c, "trap exit TERM; while true; do sleep 1; done"]
        resources:
          requests: {cpu: 500m, memory: 512Mi}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
