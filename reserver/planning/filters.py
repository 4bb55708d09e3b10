"""The scheduler's checks other than size, for a bind that skips the scheduler and for choosing a standby's node."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cached_property

from reserver.model.records import HOSTNAME, Node, Pod
from reserver.model.selectors import PodTerm, Taint, untolerated
from reserver.planning.cluster import Cluster
from reserver.planning.phases import CORDON
from reserver.planning.volumes import volume_doubt, volume_obstacle

Scans = dict[tuple[object, ...], list[Pod]]
"""The pods that affinity terms select. Finding them takes a look at every pod, so one pass shares the results."""


class Filters:
    """Where one pod may run. The pods in `without` are taken as gone."""

    def __init__(self, cluster: Cluster, pod: Pod, without: Collection[str] = (), scans: Scans | None = None) -> None:
        self._scans = {} if scans is None else scans
        self._cluster = cluster
        self._pod = pod
        self._without = {pod.uid, *without}
        self._domains: dict[int, set[str]] = {}

    def obstacle(self, node: Node, taints: Iterable[Taint] | None = None) -> str:
        """Why the pod cannot run on the node, or nothing. `taints` stands in for the node's own."""
        return self.mismatch(node, taints) or self.conflict(node)

    def mismatch(self, node: Node, taints: Iterable[Taint] | None = None) -> str:
        """The obstacles that depend on the node alone."""
        placement = self._pod.placement
        if not placement.selects(node):
            return f"its node selector or affinity does not match {node.name}"
        if taints is None:
            taints = (*node.taints, Taint(CORDON, "NoSchedule")) if node.cordoned else node.taints
        if taint := untolerated(taints, placement.tolerations):
            return f"it does not tolerate the taint {taint.key} on {node.name}"
        return ""

    def conflict(self, node: Node) -> str:
        """The obstacles that depend on other pods and on volumes."""
        pod, placement = self._pod, self._pod.placement
        neighbours = self._neighbours(node)
        for port in placement.host_ports:
            if any(port.conflicts(taken) for other in neighbours for taken in other.placement.host_ports):
                return f"host port {port.port} is taken on {node.name}"
        if any(self._is_near(term, node, neighbours) for term in placement.anti_affinity):
            return f"its pod anti-affinity rules out {node.name}"
        if any(node.labels.get(key) in values for key, values in self._repelled_from.items()):
            return f"another pod's anti-affinity keeps it off {node.name}"
        if placement.affinity and not self._is_attracted(node):
            return f"its pod affinity is not met on {node.name}"
        return volume_obstacle(self._cluster, pod, node, neighbours)

    def doubt(self, node: Node) -> str:
        """Why only the scheduler may place the pod, or nothing."""
        placement = self._pod.placement
        if placement.unchecked:
            return placement.unchecked
        # A claim holds one node. It cannot stop the scheduler from filling the rest of a zone at the same moment.
        if any(term.topology_key != HOSTNAME for term in placement.anti_affinity):
            return "it has a pod anti-affinity wider than a node"
        return volume_doubt(self._cluster, self._pod, self._neighbours(node))

    def _neighbours(self, node: Node) -> list[Pod]:
        """The pods on the node, with those on their way there."""
        cluster = self._cluster
        placed = (pod for pod in cluster.at[node.name] if (pod.node or pod.nominated) and not pod.terminal)
        arriving = (pod for pod, name in cluster.binding.values() if name == node.name)
        return [pod for pod in (*placed, *arriving) if pod.uid not in self._without and pod.hold is None]

    def _selects(self, term: PodTerm, own_namespace: str, other: Pod) -> bool:
        labels = self._cluster.namespace_labels(other.namespace)
        return term.covers_namespace(own_namespace, other.namespace, labels) and term.selects(other.labels)

    def _is_near(self, term: PodTerm, node: Node, neighbours: list[Pod]) -> bool:
        if term.topology_key == HOSTNAME:
            return HOSTNAME in node.labels and any(self._selects(term, self._pod.namespace, p) for p in neighbours)
        if id(term) not in self._domains:
            self._domains[id(term)] = self._domains_of(self._matching((term,)), term.topology_key)
        return node.labels.get(term.topology_key) in self._domains[id(term)]

    def _is_attracted(self, node: Node) -> bool:
        terms = self._pod.placement.affinity
        if not all(term.topology_key in node.labels for term in terms):
            return False
        if any(self._attracted_to.values()):
            return all(node.labels[key] in values for key, values in self._attracted_to.items())
        # The first pod of a group that attracts itself may go anywhere.
        return all(self._selects(term, self._pod.namespace, self._pod) for term in terms)

    @cached_property
    def _attracted_to(self) -> dict[str, set[str]]:
        terms = self._pod.placement.affinity
        pods = self._matching(terms)
        return {term.topology_key: self._domains_of(pods, term.topology_key) for term in terms}

    @cached_property
    def _repelled_from(self) -> dict[str, set[str]]:
        domains: dict[str, set[str]] = {}
        for group in self._cluster.repellers.groups.values():
            sample = next(iter(group.values()))
            for term in sample.placement.anti_affinity:
                if self._selects(term, sample.namespace, self._pod):
                    found = self._domains_of(group.values(), term.topology_key)
                    domains.setdefault(term.topology_key, set()).update(found)
        return domains

    def _matching(self, terms: tuple[PodTerm, ...]) -> list[Pod]:
        """The bound pods that all terms select."""
        key = (self._pod.namespace, *map(id, terms))  # Replicas share their terms, which outlast a pass.
        if key not in self._scans:
            self._scans[key] = self._scan(terms)
        return self._scans[key]

    def _scan(self, terms: tuple[PodTerm, ...]) -> list[Pod]:
        own, cluster = self._pod.namespace, self._cluster
        namespaces = {
            name
            for name in {own, *cluster.namespaces}
            if all(term.covers_namespace(own, name, cluster.namespace_labels(name)) for term in terms)
        }
        verdicts: dict[int, bool] = {}  # Replicas share one mapping of labels.
        found = []
        for pod in cluster.pods.values():
            if pod.namespace in namespaces and pod.node and not pod.terminal:
                verdict = verdicts.get(id(pod.labels))
                if verdict is None:
                    verdict = verdicts[id(pod.labels)] = all(term.selects(pod.labels) for term in terms)
                if verdict:
                    found.append(pod)
        return found

    def _domains_of(self, pods: Iterable[Pod], key: str) -> set[str]:
        nodes = (self._cluster.nodes.get(pod.node) for pod in pods if pod.uid not in self._without)
        return {node.labels[key] for node in nodes if node and key in node.labels}
