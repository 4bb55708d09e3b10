"""What the workloads ask for: their policies and the reservations that follow, derived from the cluster and cached."""

from __future__ import annotations

from collections.abc import Iterator

from reserver.model.policy import PREFIX, Mode, Policy, read_policy
from reserver.model.records import Node, Ref, Workload
from reserver.model.selectors import Labels
from reserver.model.settings import Settings, matches_any
from reserver.model.status import Notice
from reserver.planning.cluster import HEAD_CONTROLLERS, Cluster
from reserver.planning.finder import Finder
from reserver.planning.kinds import HEADS, daemonset
from reserver.planning.kinds.head import age
from reserver.planning.phases import Phase
from reserver.planning.reservation import Reservation
from reserver.planning.siting import Siter, Siting


class Demand:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings
        self.policies: dict[Ref, Policy] = {}
        """For every workload that asks for something, rightly or not."""
        self.daemonsets: dict[Ref, tuple[Workload, Policy]] = {}
        """The protected ones."""
        self.sitings: dict[Ref, list[Siting]] = {}
        self.searching: set[Ref] = set()
        """Workloads with a head that any new node could help."""
        self.stale: set[Ref] = set()
        """Workloads whose heads must be sited again before their reservations are used."""
        self.lapsed: set[Ref] = set()
        """Bare Pods that have been gone for too long to keep their room."""
        self._on_node: dict[str, dict[Ref, list[Reservation]]] = {}
        self._annotations: dict[Ref, Labels] = {}

    def read(self, ref: Ref) -> bool:
        """Bring the workload's policy up to date. Returns whether it asks, or asked, for anything."""
        workload, previous = self._cluster.workload(ref), self.policies.get(ref)
        asks = workload is not None and not workload.deleting and not self.misplaced(ref)
        annotations = self._effective_annotations(workload) if workload and asks else {}
        if not annotations:
            self.policies.pop(ref, None)
            self._annotations.pop(ref, None)
        elif annotations != self._annotations.get(ref):
            last_good = previous.source if previous else self._stored_policy(ref)
            self.policies[ref] = read_policy(ref.kind, annotations, self._settings.allow_priority_class, last_good)
            self._annotations[ref] = annotations
        if ref.kind == "DaemonSet":
            self.daemonsets.pop(ref, None)
            if (active := self.active(ref)) and active[1].mode is not Mode.OFF:
                self.daemonsets = dict(sorted({**self.daemonsets, ref: active}.items()))
        return previous is not None or ref in self.policies

    def active(self, ref: Ref) -> tuple[Workload, Policy] | None:
        """The workload and its policy, unless it is gone or may hold nothing."""
        workload, policy = self._cluster.workload(ref), self.policies.get(ref)
        return (workload, policy) if workload and policy and not self.refusal(ref) else None

    def refusal(self, ref: Ref) -> str:
        return self._settings.namespace_refusal(ref.namespace)

    def misplaced(self, ref: Ref) -> Notice | None:
        """Annotations on the pods of a known controller are one mistake in its template, and hold nothing."""
        pod = self._cluster.pod(ref) or self._cluster.departed.get(ref) if ref.kind == "Pod" else None
        if pod is None or pod.workload is None or pod.controller is None:
            return None
        kind = pod.controller.kind
        if kind in ("DaemonSet", *HEAD_CONTROLLERS):
            problem = f"annotations belong on the {kind}'s own metadata, not on its pods or pod template"
        elif kind in ("Job", "ReplicaSet", "ReplicationController"):
            problem = f"the pods of a {kind} cannot be protected, because no replacement takes their name"
        else:
            return None
        return Notice(pod.controller, "InvalidAnnotation", problem)

    def site(self, ref: Ref, now: float) -> set[str]:
        """Site the workload's heads. Returns the nodes whose reservations changed."""
        self.stale.discard(ref)
        before = {siting.floating.slot: [site.node for site in siting.sites] for siting in self.sitings.pop(ref, ())}
        sitings = list(self._site(ref, before, now))
        if sitings:
            self.sitings[ref] = sitings
        (self.searching.add if any(siting.searching for siting in sitings) else self.searching.discard)(ref)

        sites: dict[str, list[Reservation]] = {name: [] for names in before.values() for name in names}
        for siting in sitings:
            for site in siting.sites:
                sites.setdefault(site.node, []).append(site)
        changed = set()
        for name, reservations in sites.items():
            on_node = self._on_node.setdefault(name, {})
            if on_node.pop(ref, []) != reservations:
                changed.add(name)
            if reservations:
                on_node[ref] = reservations
            elif not on_node:
                del self._on_node[name]
        return changed

    def heads_on(self, name: str) -> set[Ref]:
        """The workloads other than DaemonSets that have a pod, a pause pod or a reservation on the node."""
        refs = set(self._on_node.get(name, ()))
        for pod in self._cluster.at[name]:
            ref = pod.hold.workload if pod.hold else pod.workload.ref if pod.workload else pod.controller
            if ref is not None and ref.kind != "DaemonSet" and (pod.hold or ref in self.policies):
                refs.add(ref)
        return refs

    def on(self, node: Node, phase: Phase) -> list[Reservation]:
        heads = sorted(self._on_node.get(node.name, {}).items())
        return self._daemons(node, phase) + [reservation for _, reservations in heads for reservation in reservations]

    def _daemons(self, node: Node, phase: Phase) -> list[Reservation]:
        pods = self._cluster.at[node.name]
        return daemonset.reservations(self.daemonsets.values(), node, phase, pods, self._settings)

    def _site(self, ref: Ref, before: dict[str, list[str]], now: float) -> Iterator[Siting]:
        active = self.active(ref)
        if active is None or active[1].mode is Mode.OFF or ref.kind not in HEADS or ref in self.lapsed:
            return
        finder = Finder(self._cluster, self._settings, now, self._daemons)
        for head in HEADS[ref.kind](self._cluster, finder, *active):
            yield Siter(self._cluster, self._settings, finder, *active, head, before.get(head.slot, ())).site()

    def _stored_policy(self, ref: Ref) -> Labels:
        """The annotations under which the workload's pause pods were made. The newest wins."""
        policies = {
            id(pod.hold.policy): pod.hold.policy
            for pod in sorted(self._cluster.holders[ref], key=age)[::-1]
            if pod.hold
        }
        return {key: value for policy in reversed(policies.values()) for key, value in policy.items()}

    def _effective_annotations(self, workload: Workload) -> Labels:
        ref, key = workload.ref, f"{PREFIX}reserve"
        by_default = ref.kind == "DaemonSet" and matches_any(ref.namespace, self._settings.protect_daemonsets_in)
        if by_default and not any(name.lower() == key for name in workload.annotations):
            return {**workload.annotations, key: Mode.ON_RESTART.value}
        return workload.annotations
