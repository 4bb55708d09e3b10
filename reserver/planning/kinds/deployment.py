"""A Deployment's pods have no lasting names, so its heads are matched up afresh on every pass.

A running pod is a head. A pod that left, or pause pods that outlived theirs, are a vacancy. Pending pods fill the
vacancies and then, as in a surge, take a running pod's standby. Vacancies that nobody will fill become standbys.
"""

from __future__ import annotations

from msgspec.structs import replace

from reserver.model.records import Workload
from reserver.model.resources import NOTHING, Resources
from reserver.planning.cluster import Cluster
from reserver.planning.kinds.head import Head, age, head_of, holders_by_slot

_MOST_UNBORN = 100


def heads(cluster: Cluster, workload: Workload) -> list[Head]:
    replicas = workload.template.replicas
    if not replicas:
        return []
    holders = holders_by_slot(cluster, workload.ref)
    pods = sorted(cluster.owned[workload.ref], key=age)
    pending = [pod for pod in pods if pod.waiting]
    # A ReplicaSet leaves evicted pods behind for good; one counts only while room is still held for it.
    placed = [pod for pod in pods if pod.node and (not pod.terminal or pod.deleting or pod.name in holders)]
    named = [head_of(pod.name, [pod], holders.pop(pod.name, ())) for pod in placed]
    live = [head for head in named if head.owner]
    vacant = [head for head in named if not head.owner]
    vacant += [head_of(slot, [], pods) for slot, pods in sorted(holders.items())]
    vacant = _roomiest_first(cluster, vacant, workload.template.requests)

    absent = max(replicas - len(live), 0)
    expected = max(absent, len(pending))
    filled, unfilled = vacant[:expected], vacant[expected:]
    taken = {head.slot for head in vacant}
    unborn = (slot for index in range(len(taken) + _MOST_UNBORN) if (slot := f"replica-{index}") not in taken)
    filled += [Head(slot) for slot, _ in zip(unborn, range(absent - len(filled)), strict=False)]
    filled[: len(pending)] = [replace(head, replacement=pod) for head, pod in zip(filled, pending, strict=False)]

    # Pods beyond `replicas` are about to go, so those without a standby get none.
    live.sort(key=lambda head: not head.holders)
    live = live[: max(replicas, sum(bool(head.holders) for head in live))]
    surging = pending[len(filled) :]
    live[: len(surging)] = [replace(head, replacement=pod) for head, pod in zip(live, surging, strict=False)]
    for index, head in enumerate(live):
        if unfilled and head.owner and not any(pod.place for pod in head.holders):
            gift = unfilled.pop(0)
            live[index] = replace(head, holders=head.holders + gift.holders, leaving=gift.leaving)
    return [replace(head, outdated=workload.rolling) for head in live + filled]


def _roomiest_first(cluster: Cluster, vacancies: list[Head], size: Resources) -> list[Head]:
    """When one vacancy was filled, it is the one whose room is gone."""
    free: dict[str, Resources] = {}

    def is_filled(head: Head) -> bool:
        if any(pod.node and not pod.terminal for pod in head.leaving):
            return False
        places = [
            (pod.place, pod.requests & size) for pod in (*head.holders, *head.leaving) if not pod.node or pod.terminal
        ]
        for name, need in places:
            if node := cluster.nodes.get(name):
                room = free.setdefault(name, node.allocatable - cluster.used.get(name, NOTHING))
                if need.fits(room):
                    free[name] = room - need
                    return False
        return bool(places) or not head.holders

    return sorted(vacancies, key=is_filled)
