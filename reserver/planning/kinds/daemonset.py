"""A DaemonSet has one reservation on each node that its controller would put a pod on."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from reserver.model.policy import Mode, Policy
from reserver.model.records import Node, Pod, Ref, Workload
from reserver.model.selectors import Toleration, untolerated
from reserver.model.settings import Settings
from reserver.planning.kinds.head import share_of
from reserver.planning.phases import Phase, lasting_taints, may_lose_any_taint
from reserver.planning.reservation import Reservation

# The controller adds these to every pod. Its others are for taints that do not last.
_IMPLICIT = tuple(
    Toleration(f"node.kubernetes.io/{name}", "Exists", effect="NoSchedule")
    for name in ("disk-pressure", "memory-pressure", "pid-pressure")
)
_GENERATION = "pod-template-generation"


def reservations(
    daemonsets: Iterable[tuple[Workload, Policy]], node: Node, phase: Phase, pods: Collection[Pod], settings: Settings
) -> list[Reservation]:
    """`pods` are those on the node or expected there."""
    taints = () if may_lose_any_taint(node, phase) else lasting_taints(node, settings)
    owners: dict[Ref | None, list[Pod]] = {}
    holders: dict[Ref, list[Pod]] = {}
    for pod in pods:
        if pod.hold is None:
            owners.setdefault(pod.controller, []).append(pod)
        else:
            holders.setdefault(pod.hold.workload, []).append(pod)
    return [
        _reservation(workload, policy, node, owners.get(workload.ref, []), holders.get(workload.ref, []))
        for workload, policy in daemonsets
        if workload.template.placement.selects(node)
        and not (taints and untolerated(taints, workload.template.placement.tolerations + _IMPLICIT))
    ]


def _reservation(workload: Workload, policy: Policy, node: Node, pods: list[Pod], holders: list[Pod]) -> Reservation:
    def outdated(pod: Pod) -> bool:
        return pod.labels.get(_GENERATION) != workload.revision

    pods.sort(key=lambda pod: (not outdated(pod), pod.created, pod.name))
    live = [pod for pod in pods if pod.node and not pod.leaving]
    owner = live[-1] if live else None
    replacement = next((pod for pod in reversed(pods) if pod.waiting), None)
    # After a surge the old pod runs on until the new one is ready, and its room then becomes the spare.
    leaving = [pod for pod in pods if pod.node and pod is not owner]
    sample = replacement or owner or (leaving[-1] if leaving else None)
    incoming = owner is None or replacement is not None
    # The scheduler would answer a surge pod that outranks the placeholder by preempting, and not only the placeholder.
    surge_ahead = owner is not None and workload.surges and outdated(owner) and owner.priority > 0
    rolling = sample is not None and sample is not replacement and outdated(sample)
    return Reservation(
        workload.ref,
        node.name,
        node.name,
        share_of(sample, workload.template, policy, rolling, holders),
        policy,
        tuple(holders),
        incoming=incoming,
        spare=policy.mode is Mode.STANDBY,
        owner=owner,
        leaving=tuple(leaving),
        replacement=replacement,
        alert=incoming or surge_ahead,
    )
