"""Looks for a node on which a head could really run."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection

from reserver.model.records import Node, Pod, Ref
from reserver.model.resources import NOTHING, Resources
from reserver.model.settings import Settings
from reserver.planning.cluster import Cluster
from reserver.planning.filters import Filters, Scans
from reserver.planning.ledger import largest, total
from reserver.planning.phases import UNREACHABLE, Phase, join_deadline, lasting_taints, may_lose_any_taint, phase_of
from reserver.planning.reservation import Reservation

_REGISTRATION = 60.0
"""A node whose Ready condition last changed within this many seconds of its creation has never been Ready."""


class Finder:
    """Serves the heads of one workload in one pass, and remembers what it gave to each."""

    def __init__(
        self, cluster: Cluster, settings: Settings, now: float, daemons: Callable[[Node, Phase], list[Reservation]]
    ) -> None:
        self._cluster, self._settings, self._now, self._daemons = cluster, settings, now, daemons
        self.scans: Scans = {}
        self._given: dict[str, Resources] = {}
        self._unclaimed: dict[str, Resources] = {}
        self._roomy: dict[Resources, deque[Node]] = {}

    def is_usable(self, name: str) -> bool:
        """Whether pods can land on the node now, or soon because it is new."""
        node = self._cluster.nodes.get(name)
        if node is None:
            return False
        phase = phase_of(node, self._settings, self._now)
        if phase is not Phase.JOINING:
            return phase is Phase.OPEN
        if node.ready:
            return self._now < join_deadline(node, self._settings)
        new = node.uid not in self._cluster.was_ready and node.ready_changed - node.created < _REGISTRATION
        return new and not any(taint.key == UNREACHABLE for taint in node.taints)

    def is_staying(self, name: str) -> bool:
        """Whether the node, whatever its present state, is not being removed."""
        node = self._cluster.nodes.get(name)
        return node is not None and phase_of(node, self._settings, self._now) is not Phase.DEPARTING

    def suits(self, name: str, filters: Filters) -> bool:
        return (
            self.is_usable(name)
            and self._matches(node := self._cluster.nodes[name], filters)
            and not filters.conflict(node)
        )

    def room(self, name: str, own: Collection[Pod]) -> Resources:
        """What a head could have on the node, counting the room of its `own` pods there."""
        node = self._cluster.nodes.get(name)
        if node is None:
            return NOTHING
        if name not in self._unclaimed:
            self._unclaimed[name] = self._free(node) - self._spoken_for(node)
        mine = [pod for pod in own if (pod.node or pod.nominated) == name and not pod.terminal]
        unclaimed = self._unclaimed[name] - self._given.get(name, NOTHING) + total(mine)
        # Claims overlap the pods that they will replace, so they can add up to more than the node has. What the head
        # already had is its own all the same.
        bound = total(pod for pod in mine if pod.node)
        had = bound | largest(pod.hold.kept for pod in own if pod.hold and pod.place == name and pod.waiting)
        return unclaimed | (had & (self._free(node) + bound))

    def left_for(self, workload: Ref, name: str) -> Resources:
        """The node's free room, less what other workloads hold of it in their own hand-overs."""
        node = self._cluster.nodes[name]
        wanted: dict[Ref, Resources] = {}
        occupied: dict[Ref, Resources] = {}
        for daemon in self._daemons(node, phase_of(node, self._settings, self._now)):
            if any(pod.hold and pod.hold.kept and not pod.node for pod in daemon.holders):
                wanted[daemon.workload] = daemon.share * (daemon.incoming + daemon.spare)
                occupied[daemon.workload] = total(
                    p for p in (*daemon.holders, *daemon.leaving) if p.node and not p.terminal
                )
        for pod in self._cluster.at[name]:
            ref = pod.hold.workload if pod.hold else pod.controller or pod.ref
            if ref == workload or ref.kind == "DaemonSet" or pod.terminal:
                continue
            if pod.hold and not pod.node:
                wanted[ref] = wanted.get(ref, NOTHING) + (pod.requests & pod.hold.kept)
            elif pod.node and pod.deleting:
                occupied[ref] = occupied.get(ref, NOTHING) + pod.requests
        return self._free(node) - Resources.total(
            size.beyond(occupied.get(ref, NOTHING)) for ref, size in wanted.items()
        )

    def find(self, share: Resources, filters: Filters, besides: Collection[str], prefer: Collection[str]) -> str:
        """A suitable node with room, or nothing. Successive heads are spread over the nodes."""
        for name in prefer:
            if name not in besides and self.suits(name, filters) and share.fits(self.room(name, ())):
                return self._give(name, share)
        nodes = self._candidates(share)
        for _ in range(len(nodes)):
            node = nodes.popleft()
            eligible = node.name not in besides and self._matches(node, filters)
            if eligible and not share.fits(self.room(node.name, ())):
                continue
            nodes.append(node)
            if eligible and not filters.conflict(node):
                return self._give(node.name, share)
        return ""

    def decoys(self, share: Resources, filters: Filters, besides: Collection[str]) -> list[str]:
        """Nodes that would take a standby although its head could not move there."""
        found = [
            name
            for name in besides
            if name in self._cluster.nodes and share.fits(self._free(self._cluster.nodes[name]))
        ]
        others = (node for node in self._candidates(share) if node.name not in besides)
        return found + [node.name for node in others if self._matches(node, filters) and filters.conflict(node)]

    def _give(self, name: str, share: Resources) -> str:
        self._given[name] = self._given.get(name, NOTHING) + share
        return name

    def _candidates(self, share: Resources) -> deque[Node]:
        """Nodes that may have room: the ready ones first, and the emptiest of those."""
        if share not in self._roomy:
            free = ((node, self._free(node)) for node in self._cluster.nodes.values())
            ranked = sorted(
                (not node.ready, -room["cpu"], node.name, node)
                for node, room in free
                if share.fits(room) and self.is_usable(node.name)
            )
            self._roomy[share] = deque(node for *_, node in ranked)
        return self._roomy[share]

    def _matches(self, node: Node, filters: Filters) -> bool:
        return not filters.mismatch(node, lasting_taints(node, self._settings)) or (
            may_lose_any_taint(node, phase_of(node, self._settings, self._now)) and not filters.mismatch(node, ())
        )

    def _free(self, node: Node) -> Resources:
        return node.allocatable - self._cluster.used.get(node.name, NOTHING)

    def _spoken_for(self, node: Node) -> Resources:
        """Room that is promised to pods on their way, and to the protected DaemonSets that will come."""
        daemons = self._daemons(node, phase_of(node, self._settings, self._now))
        coming = [reservation for reservation in daemons if reservation.incoming and not reservation.leaving]
        counted = {pod.uid for r in coming for pod in (*r.holders, r.replacement) if pod}
        expected = (
            pod
            for pod in self._cluster.at[node.name]
            if pod.waiting and pod.uid not in counted and (pod.nominated or (pod.pinned and pod.hold is None))
        )
        return total(expected) + Resources.total(reservation.share for reservation in coming)
