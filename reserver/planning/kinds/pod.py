"""A bare Pod is its own head. Whatever next takes its name is its replacement."""

from __future__ import annotations

from reserver.model.policy import Policy
from reserver.model.records import Workload
from reserver.planning.cluster import Cluster
from reserver.planning.finder import Finder
from reserver.planning.kinds.head import Head, head_of, holders_by_slot


def heads(cluster: Cluster, finder: Finder, workload: Workload, policy: Policy) -> list[Head]:
    if cluster.has_completed(workload):
        return []
    name, pod = workload.ref.name, cluster.pod(workload.ref)
    return [head_of(name, [pod] if pod else [], holders_by_slot(cluster, workload.ref).get(name, ()))]
