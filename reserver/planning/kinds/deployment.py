"""A Deployment's pods have no lasting names, so its heads are matched up afresh on every pass.

A running pod is a head. A pod that left, or pause pods that outlived theirs, are a vacancy. Pending pods fill the
vacancies, and those of a surge take an outgoing pod's standby. Vacancies that nobody will fill become standbys.
"""

from __future__ import annotations

from itertools import count, islice

from msgspec.structs import replace

from reserver.model.policy import Policy
from reserver.model.records import Workload
from reserver.model.resources import NOTHING, Resources
from reserver.planning.cluster import Cluster
from reserver.planning.kinds.head import Head, age, head_of, holders_by_slot

_MOST_UNBORN = 100
_REVISION = "pod-template-hash"


def heads(cluster: Cluster, workload: Workload, policy: Policy) -> list[Head]:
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
    open_, unneeded = vacant[:absent], vacant[absent:]
    taken = {head.slot for head in vacant}
    unborn = (slot for index in count() if (slot := f"replica-{index}") not in taken)
    open_ += map(Head, islice(unborn, min(absent - len(open_), len(pending) + _MOST_UNBORN)))
    # Pods beyond `replicas` are about to go, so those without a standby get none.
    live.sort(key=lambda head: not _has_place(head))
    live = live[: max(replicas, sum(map(_has_place, live)))]

    newest = pending[-1].labels.get(_REVISION) if pending else None
    outgoing = [head for head in live if _has_place(head) and head.owner and head.owner.labels.get(_REVISION) != newest]
    takers = dict.fromkeys(head.slot for head in (*open_, *outgoing, *unneeded, *live))
    replacements = dict(zip(takers, pending, strict=False))
    open_ += [head for head in unneeded if head.slot in replacements]
    gifts = [head for head in unneeded if head.slot not in replacements]
    live = [_with_gift(head, gifts, bool(policy.same_node)) for head in live]
    return [replace(head, replacement=replacements.get(head.slot), outdated=workload.rolling) for head in live + open_]


def _has_place(head: Head) -> bool:
    return any(pod.place for pod in head.holders)


def _with_gift(head: Head, gifts: list[Head], beside: bool) -> Head:
    """Give a running pod that has no standby the room of a vacancy, and take that vacancy off the list."""
    if head.owner is None or _has_place(head):
        return head
    for gift in gifts:
        places = {pod.place for pod in (*gift.holders, *gift.leaving)} - {""}
        if head.owner.node in places if beside else places - {head.owner.node}:
            gifts.remove(gift)
            return replace(head, holders=head.holders + gift.holders, leaving=gift.leaving)
    return head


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
