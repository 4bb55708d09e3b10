"""Divides one node's room among its reservations.

The order is: what each incoming owner already had, what owners need beyond that, the placeholders that run, spares
that are on their way back, DaemonSet pods that nobody protects, new spares, and last of all headroom.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from operator import or_

from reserver.model.records import Node, Pod
from reserver.model.resources import NOTHING, Resources
from reserver.model.selectors import untolerated
from reserver.planning.cluster import Cluster
from reserver.planning.reservation import Reservation


def total(pods: Iterable[Pod]) -> Resources:
    return Resources.total(pod.requests for pod in pods)


def largest(sizes: Iterable[Resources]) -> Resources:
    return reduce(or_, sizes, NOTHING)


class Entry:
    """One reservation's line in the ledger."""

    def __init__(self, reservation: Reservation, cluster: Cluster) -> None:
        self.reservation = reservation
        alive = [pod for pod in reservation.holders if not pod.leaving]
        self.running = [pod for pod in alive if pod.node]
        self.claims = [pod for pod in alive if pod.placement.gated]
        self.loose = [pod for pod in alive if not pod.node and not pod.placement.gated]
        """Without a gate and not yet bound: the scheduler may bind them at any moment."""
        self.rejected = [pod for pod in reservation.holders if pod.terminal and not pod.deleting]

        replacement = reservation.replacement
        self.binding = replacement is not None and replacement.uid in cluster.binding
        self.need = NOTHING
        """What the incoming owner takes."""
        if reservation.incoming and not self.binding:
            self.need = replacement.requests if replacement else reservation.share
        self.held = total(self.running)
        self.leaving = total(pod for pod in reservation.leaving if not pod.terminal)
        self.had = (self.leaving + self.held) | largest(pod.hold.kept for pod in alive if pod.hold and not pod.node)
        """The room that was this reservation's before anything was divided."""
        if replacement and replacement.nominated == reservation.node:
            self.had |= replacement.requests

        self.spare = reservation.spare
        self.base = NOTHING
        """The part of `need` that `had` covers."""
        self.owner_short = NOTHING
        self.spare_short = NOTHING
        self.hopeless = False
        """What is short would still be short if every ordinary pod left."""
        self.yields = False
        """Its placeholder must make way for another reservation's owner."""

    @property
    def has_spare(self) -> bool:
        """The ledger has room for its spare."""
        return self.spare and not self.spare_short


class Ledger:
    def __init__(
        self, cluster: Cluster, node: Node, entries: list[Entry], starting: bool, vanishing: Resources
    ) -> None:
        """While a node is `starting`, a resource that it does not report yet is assumed to be on its way.

        So is `vanishing`, the room of placeholders that are deleted but not gone yet.
        """
        self.entries = entries
        pods = cluster.at[node.name]
        ours = {pod.uid for entry in entries for pod in _owners(entry.reservation)}
        bound = [pod for pod in pods if pod.node and not pod.terminal]
        waiting = [pod for pod in pods if pod.waiting and pod.hold is None and pod.uid not in ours]
        promised = [pod for pod in waiting if pod.nominated == node.name and pod.uid not in cluster.binding]
        arriving = [pod for pod, name in cluster.binding.values() if name == node.name]
        allocatable = node.allocatable
        if starting:
            wanted = Resources.total(entry.reservation.share * 2 for entry in entries)
            allocatable += Resources({name: amount for name, amount in wanted.items() if not allocatable[name]})

        self.free = allocatable - total((*bound, *promised, *arriving))
        """Room that no pod occupies and no preemptor was promised. Claims are not deducted."""
        self.nominees = [pod for pod in pods if pod.hold and pod.waiting and pod.nominated == node.name]
        """reserver's pods that the scheduler counts without their being bound."""
        self.others = [pod for pod in (*bound, *promised) if not _is_fixture(pod) and pod.uid not in ours]
        """The ordinary pods, which may leave one day."""
        self.unprotected = [
            pod
            for pod in waiting
            if pod.pinned and not pod.nominated and not untolerated(node.taints, pod.placement.tolerations)
        ]
        self.crowded = False
        """A pod that has room needs the scheduler, so claims that have none must not stand in its way."""
        self.evicted_headroom: list[Pod] = []
        self._divide([pod for pod in bound if pod.hold and not pod.deleting], vanishing)

    @property
    def open_room(self) -> Resources:
        """The room that the scheduler would give to a pod of the claims' priority."""
        return self.free - total(self.nominees)

    def room_for(self, entry: Entry) -> Resources:
        """What the entry's replacement can be bound into right now, without taking another reservation's room."""
        theirs = (
            (other.base + other.reservation.share * (other.has_spare and bool(other.had))).beyond(
                other.leaving + other.held
            )
            for other in self.entries
            if other is not entry
        )
        loose = (pod for other in self.entries for pod in other.loose)
        return self.free - Resources.total(theirs) - total(loose)

    def _divide(self, placeholders: list[Pod], vanishing: Resources) -> None:
        pool = self.free + vanishing + total(placeholders)
        for entry in self.entries:
            if entry.leaving:
                pool += entry.leaving & (entry.need + entry.reservation.share * entry.spare)
        movable = total(self.others)

        owners = sorted((entry for entry in self.entries if entry.need), key=_owner_rank)
        for entry in owners:
            entry.base = entry.need & entry.had & pool
            pool -= entry.base
        for entry in owners:
            extra = entry.need - entry.base
            entry.owner_short = extra.beyond(pool)
            if entry.owner_short:
                entry.hopeless = not extra.fits(pool + movable)
                entry.spare = False
            else:
                pool -= extra
        granted = (entry.need.beyond(entry.leaving + entry.held) for entry in owners if not entry.owner_short)
        borrowed = not Resources.total(granted).fits(self.free)

        spares = [entry for entry in self.entries if entry.spare]
        resting = [entry for entry in spares if entry.running and not entry.reservation.incoming]
        for entry in resting:
            size = largest(pod.requests for pod in entry.running)
            entry.yields = borrowed and not size.fits(pool)
            if not entry.yields:
                pool -= size
        for entry in owners:
            if entry.owner_short and not entry.hopeless:
                pool -= (entry.need - entry.base) & pool

        def grant(entry: Entry, pool: Resources) -> Resources:
            have = largest(pod.requests for pod in entry.running) if entry in resting and not entry.yields else NOTHING
            extra = entry.reservation.share.beyond(have)
            entry.spare_short = extra.beyond(pool)
            if entry.spare_short:
                entry.hopeless = not extra.fits(pool + movable)
                return pool
            return pool - extra

        for entry in spares:
            if entry.had:
                pool = grant(entry, pool)
        for pod in self.unprotected:
            if pod.requests.fits(pool):
                pool -= pod.requests
                self.crowded = True
        for entry in sorted(spares, key=lambda entry: not (entry.claims or entry.loose)):
            if not entry.had:
                pool = grant(entry, pool)

        if any(_awaits_room(entry) for entry in self.entries):
            for pod in sorted((pod for pod in placeholders if pod.hold and pod.hold.headroom), key=lambda p: p.name):
                if pod.requests.fits(pool):
                    pool -= pod.requests
                else:
                    self.evicted_headroom.append(pod)


def _owners(reservation: Reservation) -> list[Pod]:
    return [pod for pod in (reservation.owner, reservation.replacement, *reservation.leaving) if pod]


def _is_fixture(pod: Pod) -> bool:
    return pod.hold is not None or (pod.controller is not None and pod.controller.kind in ("DaemonSet", "Node"))


def _owner_rank(entry: Entry) -> tuple[int, bool, bool]:
    reservation = entry.reservation
    priority = max((pod.priority for pod in _owners(reservation)), default=0)
    return -priority, reservation.workload.kind != "DaemonSet", not entry.need.fits(entry.had)


def _awaits_room(entry: Entry) -> bool:
    owner = bool(entry.need) and not entry.owner_short
    return owner or (entry.has_spare and not entry.reservation.share.fits(entry.held))
