"""A head: one owner that may move between nodes."""

from __future__ import annotations

from collections.abc import Iterable

from reserver.model.policy import Policy
from reserver.model.records import Pod, Ref, Template
from reserver.model.resources import Resources
from reserver.model.selectors import Record
from reserver.planning.cluster import Cluster

MOST_UNBORN = 100
"""How many replicas without a pod get room, however large `replicas` is."""


class Head(Record, frozen=True):
    slot: str
    owner: Pod | None = None
    leaving: tuple[Pod, ...] = ()
    replacement: Pod | None = None
    holders: tuple[Pod, ...] = ()
    outdated: bool = False
    """The next pod will come from another template than the last."""
    due: bool = True
    """Its controller should be creating it now, if it is absent."""
    volume_claims: tuple[str, ...] = ()
    """Those that its pod will have, beyond the template's."""

    @property
    def sample(self) -> Pod | None:
        """The pod that best shows what the next one will be like."""
        return self.replacement or self.owner or (self.leaving[-1] if self.leaving else None)


def head_of(slot: str, pods: Iterable[Pod], holders: Iterable[Pod]) -> Head:
    """The head that these pods are the successive owners of."""
    pods = sorted(pods, key=age)
    return Head(
        slot,
        owner=next((pod for pod in reversed(pods) if pod.node and not pod.leaving), None),
        leaving=tuple(pod for pod in pods if pod.node and pod.leaving),
        replacement=next((pod for pod in pods if pod.waiting), None),
        holders=tuple(holders),
    )


def holders_by_slot(cluster: Cluster, workload: Ref) -> dict[str, list[Pod]]:
    slots: dict[str, list[Pod]] = {}
    for pod in sorted(cluster.holders[workload], key=age):
        if pod.hold and not pod.hold.headroom:
            slots.setdefault(pod.hold.slot, []).append(pod)
    return slots


def share_of(
    sample: Pod | None, template: Template, policy: Policy, outdated: bool, holders: Iterable[Pod] = ()
) -> Resources:
    """The live pod's size, the larger of it and the template's during a rollout, and then the annotation's parts."""
    if sample is not None:
        size = sample.requests | template.requests if outdated else sample.requests
    else:
        # Between two pods, only the holders remember what admission or an operator added to the template.
        size = template.requests
        for pod in holders:
            size |= pod.requests & pod.hold.kept if pod.hold and pod.hold.kept else pod.requests
    return size.replacing(policy.requests)


def age(pod: Pod) -> tuple[float, str]:
    return pod.created, pod.name
