"""A RayCluster has one head, which KubeRay marks with a label."""

from __future__ import annotations

from msgspec.structs import replace

from reserver.model.policy import Policy
from reserver.model.records import Workload
from reserver.planning.cluster import Cluster
from reserver.planning.finder import Finder
from reserver.planning.kinds.head import Head, head_of, holders_by_slot

NODE_TYPE = "ray.io/node-type"
GROUP = "ray.io/group"


def heads(cluster: Cluster, finder: Finder, workload: Workload, policy: Policy) -> list[Head]:
    if not workload.template.replicas:  # It is suspended.
        return []
    pods = [pod for pod in cluster.owned[workload.ref] if pod.labels.get(NODE_TYPE) == "head"]
    head = head_of("head", pods, holders_by_slot(cluster, workload.ref).get("head", ()))
    # KubeRay leaves a running head alone when its template changes, and nothing shows that it did change.
    return [replace(head, outdated=True)]
