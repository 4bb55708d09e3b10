"""One adapter for each kind of workload. A DaemonSet yields reservations node by node; the others yield heads."""

from collections.abc import Callable

from reserver.model.policy import Policy
from reserver.model.records import Workload
from reserver.planning.cluster import Cluster
from reserver.planning.finder import Finder
from reserver.planning.kinds import deployment, pod, raycluster, statefulset
from reserver.planning.kinds.head import Head

HEADS: dict[str, Callable[[Cluster, Finder, Workload, Policy], list[Head]]] = {
    "Deployment": deployment.heads,
    "Pod": pod.heads,
    "RayCluster": raycluster.heads,
    "StatefulSet": statefulset.heads,
}
