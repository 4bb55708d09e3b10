"""A StatefulSet has one head for each ordinal, known by its pod's name."""

from __future__ import annotations

from msgspec.structs import replace

from reserver.model.policy import Policy
from reserver.model.records import Workload
from reserver.planning.cluster import Cluster
from reserver.planning.finder import Finder
from reserver.planning.kinds.head import MOST_UNBORN, Head, head_of, holders_by_slot


def heads(cluster: Cluster, finder: Finder, workload: Workload, policy: Policy) -> list[Head]:
    pods = {pod.name: pod for pod in cluster.owned[workload.ref]}
    holders = holders_by_slot(cluster, workload.ref)
    vacated = {slot for slot, held in holders.items() if any(pod.hold and pod.hold.kept for pod in held)}
    count = min(workload.template.replicas, len(pods.keys() | vacated) + MOST_UNBORN)
    found = []
    its_turn = True
    for ordinal in range(workload.first_ordinal, workload.first_ordinal + count):
        name = f"{workload.ref.name}-{ordinal}"
        pod = pods.get(name)
        revision = pod.labels.get("controller-revision-hash") if pod else None
        found.append(
            replace(
                head_of(name, [pod] if pod else [], holders.get(name, ())),
                outdated=workload.rolling or revision != workload.revision,
                due=its_turn,
                volume_claims=tuple(f"{template}-{name}" for template in workload.claim_templates),
            )
        )
        if workload.ordered and not (pod and pod.ready and not pod.leaving):
            its_turn = False
    return found
