"""The cluster as last seen: a fold of records, with the indexes that planning needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from itertools import chain
from typing import Any, Generic, TypeVar

from reserver.model.records import (
    AttachLimits,
    ClusterRecord,
    Namespace,
    Node,
    Pod,
    Ref,
    SavedPod,
    Volume,
    VolumeClaim,
    Workload,
)
from reserver.model.resources import NOTHING, Resources
from reserver.model.selectors import Labels, untolerated

K = TypeVar("K", bound=Hashable)

HEAD_CONTROLLERS = ("StatefulSet", "Deployment", "RayCluster")


class PodIndex(Generic[K]):
    """Pods in groups. An empty group takes no memory."""

    def __init__(self) -> None:
        self.groups: dict[K, dict[str, Pod]] = {}

    def __getitem__(self, key: K) -> Collection[Pod]:
        group = self.groups.get(key)
        return group.values() if group else ()

    def set(self, key: K, pod: Pod, present: bool) -> None:
        if present:
            self.groups.setdefault(key, {})[pod.uid] = pod
        else:
            group = self.groups[key]
            del group[pod.uid]
            if not group:
                del self.groups[key]


class Cluster:
    def __init__(self) -> None:
        self.pods: dict[tuple[str, str], Pod] = {}
        self.nodes: dict[str, Node] = {}
        self.workloads: dict[Ref, Workload] = {}
        """Every kind but Pod; `workload` covers those too."""
        self.saved: dict[Ref, SavedPod] = {}
        self.volume_claims: dict[tuple[str, str], VolumeClaim] = {}
        self.volumes: dict[str, Volume] = {}
        self.attach_limits: dict[str, AttachLimits] = {}
        self.namespaces: dict[str, Namespace] = {}

        self.at: PodIndex[str] = PodIndex()
        """By `Pod.place`."""
        self.owned: PodIndex[Ref] = PodIndex()
        """By controller, for the kinds that have heads."""
        self.holders: PodIndex[Ref] = PodIndex()
        """reserver's own pods, by the workload that they serve."""
        self.backlog: PodIndex[tuple[Resources, int, int]] = PodIndex()
        """Users' pods that could go to any node, grouped so that one stands for all of its group."""
        self.adrift: PodIndex[tuple[Resources, int, int]] = PodIndex()
        """The same for reserver's own: headroom, and standbys that ask for a node."""
        self.repellers: PodIndex[tuple[str, int]] = PodIndex()
        """Bound pods with a required anti-affinity, grouped likewise."""
        self.taint_keys: Counter[str] = Counter()
        self.priorities: dict[str, int] = {}
        """The value that each class of pause pod was last seen with, by `Pass.basis`."""
        self.used: dict[str, Resources] = {}
        """What each node's bound pods request, headroom aside."""

        self.departed: dict[Ref, Pod] = {}
        """The last sight of a bare Pod that may come back."""
        self.completed: dict[Ref, str] = {}
        """The UID of a bare Pod that was seen to end by itself, which its later deletion would hide."""
        self.stopping: dict[Ref, int] = {}
        """The grace period with which a bare Pod's deletion began. A kubelet does not shorten it later."""
        self.was_ready: set[str] = set()
        self.binding: dict[str, tuple[Pod, str]] = {}
        """Pods for which a bind was sent but not yet seen, with their node. They may already take room there."""
        self.refusals: dict[tuple[Ref, type], str] = {}
        """Why the API server last refused a kind of action for a workload."""

    def put(self, record: ClusterRecord) -> ClusterRecord | None:
        """Store a record, and return the one that it replaces."""
        table, key = self._locate(record)
        old: ClusterRecord | None = table.get(key)
        table[key] = record
        if isinstance(record, Pod):
            self._pod_changed(old if isinstance(old, Pod) else None, record)
        elif isinstance(record, Node):
            self._node_changed(old if isinstance(old, Node) else None, record)
        return old

    def remove(self, record: ClusterRecord) -> ClusterRecord | None:
        """Drop the record of this name, and return it. `record` is the object's final state."""
        table, key = self._locate(record)
        old: ClusterRecord | None = table.pop(key, None)
        if isinstance(old, Pod) and isinstance(record, Pod):
            self._pod_changed(old, None)
            if old.workload or record.workload or record.ref in self.saved:
                self.departed[record.ref] = record
        elif isinstance(old, Node):
            self._node_changed(old, None)
        elif isinstance(record, SavedPod):
            self.departed.pop(record.ref, None)
        return old

    def get(self, record: ClusterRecord) -> ClusterRecord | None:
        """The stored record of the same name."""
        table, key = self._locate(record)
        return table.get(key)

    def pod(self, ref: Ref) -> Pod | None:
        return self.pods.get((ref.namespace, ref.name))

    def workload(self, ref: Ref) -> Workload | None:
        """A bare Pod that is gone lives on as its last sight, or else as its saved spec."""
        if ref.kind != "Pod":
            return self.workloads.get(ref)
        if pod := self.pod(ref) or self.departed.get(ref):
            return pod.workload
        saved = self.saved.get(ref)
        return saved.workload if saved else None

    def forget(self, ref: Ref) -> None:
        """Drop what is remembered of a bare Pod that is gone for good."""
        for memory in (self.departed, self.completed, self.stopping):
            memory.pop(ref, None)

    def has_completed(self, workload: Workload) -> bool:
        return self.completed.get(workload.ref) == workload.uid

    def namespace_labels(self, name: str) -> Labels:
        namespace = self.namespaces.get(name)
        return namespace.labels if namespace else {}

    def contenders(self, node: Node, room: Resources, ours_too: bool = False) -> Iterator[Pod]:
        """One of each kind of waiting pod that could land in `room` on `node`."""
        for group in chain(self.backlog.groups.values(), self.adrift.groups.values() if ours_too else ()):
            pod = next(iter(group.values()))
            placement = pod.placement
            if (
                pod.requests.fits(room)
                and placement.selects(node)
                and not untolerated(node.taints, placement.tolerations)
            ):
                yield pod

    def _locate(self, record: ClusterRecord) -> tuple[dict[Any, Any], Hashable]:
        table: dict[Any, Any]
        key: Hashable
        match record:
            case Pod():
                table, key = self.pods, (record.namespace, record.name)
            case Node():
                table, key = self.nodes, record.name
            case Workload():
                table, key = self.workloads, record.ref
            case SavedPod():
                table, key = self.saved, record.ref
            case VolumeClaim():
                table, key = self.volume_claims, (record.namespace, record.name)
            case Volume():
                table, key = self.volumes, record.name
            case AttachLimits():
                table, key = self.attach_limits, record.node
            case Namespace():
                table, key = self.namespaces, record.name
        return table, key

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old is not None:
            self.taint_keys -= Counter(_repelling_keys(old))
            if new is None or new.uid != old.uid:
                self.was_ready.discard(old.uid)
        if new is not None:
            self.taint_keys.update(_repelling_keys(new))
            if new.ready:
                self.was_ready.add(new.uid)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None:
            self._index(old, present=False)
            if self.binding and (new is None or new.uid != old.uid or not new.waiting):
                self.binding.pop(old.uid, None)
        if new is not None:
            self._index(new, present=True)
            if self.departed:
                self.departed.pop(new.ref, None)
            if new.workload:
                self._note_ending(new, new.workload)
        before, after = _usage(old), _usage(new)
        if before != after:
            if before:
                self._use(before[0], self.used.get(before[0], NOTHING) - before[1])
            if after:
                self._use(after[0], self.used.get(after[0], NOTHING) + after[1])

    def _note_ending(self, pod: Pod, workload: Workload) -> None:
        if pod.deleting:
            self.stopping.setdefault(pod.ref, workload.grace)
            return
        self.stopping.pop(pod.ref, None)
        if pod.terminal and not pod.disrupted:
            self.completed[pod.ref] = pod.uid

    def _index(self, pod: Pod, present: bool) -> None:
        if place := pod.place:
            self.at.set(place, pod, present)
        if pod.hold is not None:
            self.holders.set(pod.hold.workload, pod, present)
            if pod.waiting and not place:
                self.adrift.set(_kind_of(pod), pod, present)
            if present:
                self.priorities[pod.hold.shape.partition(".")[0]] = pod.priority
            return
        if pod.controller is not None and pod.controller.kind in HEAD_CONTROLLERS:
            self.owned.set(pod.controller, pod, present)
        if not pod.node:
            if pod.waiting and not pod.pinned and not pod.placement.gated:
                self.backlog.set(_kind_of(pod), pod, present)
        elif pod.placement.anti_affinity and not pod.terminal:
            self.repellers.set((pod.namespace, id(pod.placement)), pod, present)

    def _use(self, node: str, total: Resources) -> None:
        if total:
            self.used[node] = total
        else:
            self.used.pop(node, None)


def _kind_of(pod: Pod) -> tuple[Resources, int, int]:
    """Equal placements are nearly always one object, and an indexed pod keeps its placement's id taken."""
    return pod.requests, pod.priority, id(pod.placement)


def _repelling_keys(node: Node) -> Iterator[str]:
    return (taint.key for taint in node.taints if taint.effect != "PreferNoSchedule")


def _usage(pod: Pod | None) -> tuple[str, Resources] | None:
    if pod is None or not pod.node or pod.terminal or (pod.hold is not None and pod.hold.headroom):
        return None
    return pod.node, pod.requests
