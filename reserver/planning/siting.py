"""Decides on which nodes a head's room is held."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

from msgspec.structs import replace

from reserver.model.policy import Mode, Policy
from reserver.model.records import Placement, Pod, Workload
from reserver.model.selectors import Record, both
from reserver.model.settings import Settings
from reserver.planning.cluster import Cluster
from reserver.planning.filters import Filters
from reserver.planning.finder import Finder
from reserver.planning.kinds.head import Head, share_of
from reserver.planning.reservation import Reservation, with_startup_toleration
from reserver.planning.volumes import reaches, topology, volumes_of


class Siting(Record, frozen=True):
    sites: tuple[Reservation, ...]
    """The reservations on nodes."""
    floating: Reservation
    """What has no node: an owner without room if `incoming`, a standby without room if `spare`."""
    avoid: tuple[str, ...] = ()
    """Nodes that the floating standby must keep off."""
    drain_safe: bool | None = None
    searching: bool = False


def portable(placement: Placement, namespace: str, settings: Settings) -> Placement:
    """The part of an owner's placement that a pause pod in another namespace can carry without repelling anyone."""
    affinity = tuple(
        term if term.namespaces or term.namespace_selector else replace(term, namespaces=(namespace,))
        for term in placement.affinity
    )
    carried = Placement(placement.node_selector, placement.node_terms, placement.tolerations, affinity)
    return with_startup_toleration(carried, settings)


class Siter:
    """Sites one head. `before` are the nodes that the last pass chose for it."""

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        finder: Finder,
        workload: Workload,
        policy: Policy,
        head: Head,
        before: Collection[str],
    ) -> None:
        self._cluster, self._finder, self._head, self._before = cluster, finder, head, before
        template, sample, namespace = workload.template, head.sample, workload.ref.namespace
        outdated = head.outdated and sample is not head.replacement
        self._share = share_of(sample, template, policy, outdated, head.holders)
        claims = template.volume_claims + head.volume_claims
        self._pod = sample or Pod(
            "", namespace, head.slot, labels=template.labels, placement=template.placement, volume_claims=claims
        )
        volumes = list(volumes_of(cluster, namespace, self._pod.volume_claims))
        self._terms = topology(volumes)
        self._tied = any(volume.local for volume in volumes) or bool(self._pod.pinned)
        self._standby = policy.mode is Mode.STANDBY
        self._same_node = self._tied or bool(policy.same_node)
        self._holders = [pod for pod in head.holders if not pod.deleting]
        placement = portable(self._pod.placement, namespace, settings)
        self._blank = Reservation(
            workload.ref,
            head.slot,
            "",
            self._share,
            policy,
            owner=head.owner,
            placement=replace(placement, node_terms=both(placement.node_terms, self._terms)),
            tied=self._tied,
            due=head.due,
        )
        self._sites: dict[str, Reservation] = {}
        self._searching = False

    def site(self) -> Siting:
        head = self._head
        home = head.owner.node if head.owner else ""
        expecting = head.owner is None or head.replacement is not None
        if expecting and (target := self._target()):
            self._want(target, incoming=True, replacement=head.replacement, alert=self._pod.priority > 0)
            home = home or target
        homeless = expecting and not self._sites

        if self._standby and self._same_node and home:
            self._want(home, spare=True)
        # Whatever its mode, a head whose node is closing needs room elsewhere before it is evicted.
        endangered = head.owner is not None and not self._finder.is_usable(home)
        away, floats = "", False
        elsewhere = not self._tied and (endangered or (self._standby and not (self._same_node and home)))
        if elsewhere:
            away = self._away(home, search=not expecting)
            unborn = homeless and head.replacement is None and not head.leaving
            floats = not away and (not expecting or unborn)
            if away:
                self._want(away, spare=True)
            if self._standby and home and not endangered and not self._runs_on(away):
                self._fall_back(home)

        loose = tuple(pod for pod in self._holders if not pod.place)
        # The Unschedulable standby keeps asking for a node until room on one is really claimed.
        floats |= elsewhere and bool(loose) and not (away and any(pod.place == away for pod in self._holders))
        floating = replace(self._blank, holders=loose, incoming=homeless, spare=floats, leaving=head.leaving)
        return Siting(
            tuple(self._sites.values()),
            replace(floating, replacement=head.replacement if homeless else None),
            self._avoid(home) if floats and not loose else (),
            drain_safe=self._runs_on(away) if head.owner else None,
            searching=self._searching,
        )

    @cached_property
    def _filters(self) -> Filters:
        head = self._head
        return Filters(self._cluster, self._pod, {pod.uid for pod in (head.owner, *head.leaving) if pod})

    def _places(self) -> list[str]:
        """The nodes on which the head has or had room."""
        names = {pod.place for pod in (*self._holders, *self._head.leaving)} - {""}
        return sorted(name for name in names if self._finder.suits(name, self._filters))

    def _has_room(self, name: str, at_once: bool = False) -> bool:
        head = self._head
        own = (*self._holders, *(() if at_once else head.leaving), *([head.replacement] if head.replacement else ()))
        return self._share.fits(self._finder.room(name, own))

    def _runs_on(self, name: str) -> bool:
        return bool(name) and any(pod.node == name and not pod.terminal for pod in self._holders)

    def _target(self) -> str:
        """Where the next owner should land."""
        head, pending = self._head, self._head.replacement
        if self._tied:
            return self._tie()
        if pending and pending.uid in self._cluster.binding:
            return self._cluster.binding[pending.uid][1]

        def rank(name: str) -> tuple[bool, ...]:
            ready = pending is None or (self._cluster.nodes[name].ready and self._has_room(name, at_once=True))
            return (
                not self._has_room(name),
                not ready,
                pending is not None and pending.nominated != name,
                self._runs_on(name),
                name != next(iter(self._before), ""),
            )

        best = min(self._places(), key=rank, default="")
        if best and (self._has_room(best) or not (pending and pending.unschedulable)):
            return best
        # A pod that the scheduler has not tried yet needs no help, and a standby already asks for a first pod's room.
        if pending.unschedulable if pending else head.due and (bool(head.leaving) or not self._standby):
            return self._find(()) or best
        return best

    def _tie(self) -> str:
        if self._pod.pinned:
            return self._pod.pinned
        nodes = self._cluster.nodes
        known = [nodes[name] for pod in (self._pod, *self._holders) if (name := pod.place) in nodes]
        return next(
            (node.name for group in (known, nodes.values()) for node in group if reaches(self._terms, node)), ""
        )

    def _away(self, home: str, search: bool) -> str:
        """Where the standby on another node is, or should go."""
        places = [name for name in self._places() if name != home and name not in self._sites]
        best = min(places, key=lambda name: (not self._runs_on(name), name not in self._before), default="")
        if best and (self._runs_on(best) or self._has_room(best)):
            return best
        return self._find((home,)) if search else ""

    def _fall_back(self, home: str) -> None:
        """While no other node has room, room beside the head still covers its abrupt loss."""
        stranded = any(pod.unschedulable and not pod.place for pod in self._holders)
        had_room = any(pod.place == home for pod in (*self._holders, *self._head.leaving))
        if self._runs_on(home) or ((stranded or had_room) and self._has_room(home)):
            self._want(home, spare=True)

    def _find(self, besides: Collection[str]) -> str:
        self._searching = True
        return self._finder.find(self._share, self._filters, besides, self._before)

    def _avoid(self, home: str) -> tuple[str, ...]:
        strayed = {
            pod.node for pod in self._holders if pod.node and pod.node != home and self._finder.is_usable(pod.node)
        }
        return tuple(sorted({*self._finder.decoys(self._share, self._filters, [home] if home else []), *strayed}))

    def _want(self, name: str, **changes: object) -> None:
        if name not in self._sites:
            elsewhere = self._head.owner is not None and self._head.owner.node != name
            self._sites[name] = replace(
                self._blank,
                node=name,
                holders=tuple(pod for pod in self._head.holders if pod.place == name),
                leaving=tuple(pod for pod in self._head.leaving if pod.node == name),
                placement=None if self._same_node and not elsewhere else self._blank.placement,
            )
        self._sites[name] = replace(self._sites[name], **changes)
