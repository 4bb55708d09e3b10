"""Decides on which nodes a head's room is held."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

from msgspec.structs import replace

from reserver.model.policy import Mode, Policy
from reserver.model.records import Pod, Workload
from reserver.model.selectors import Record, both
from reserver.model.settings import Settings
from reserver.planning.cluster import Cluster
from reserver.planning.filters import Filters
from reserver.planning.finder import Finder
from reserver.planning.kinds.head import Head, share_of
from reserver.planning.reservation import Reservation
from reserver.planning.shapes import portable
from reserver.planning.volumes import lasting_claims, reaches, topology, volumes_of


class Siting(Record, frozen=True):
    sites: tuple[Reservation, ...]
    """The reservations on nodes."""
    floating: Reservation
    """What has no node: an owner without room if `incoming`, a standby without room if `spare`."""
    away: str = ""
    """The other node on which its standby is, or is going."""
    avoid: tuple[str, ...] = ()
    """Nodes that the floating standby must keep off."""
    drain_safe: bool | None = None
    searching: bool = False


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
        pod = sample or Pod(
            "", namespace, head.slot, labels=template.labels, placement=template.placement, volume_claims=claims
        )
        self._pod = replace(pod, volume_claims=lasting_claims(cluster, pod))
        volumes = list(volumes_of(cluster, namespace, self._pod.volume_claims))
        self._terms = topology(volumes)
        self._tied = any(volume.local for volume in volumes) or bool(self._pod.pinned)
        self._standby = policy.mode is Mode.STANDBY
        self._same_node = self._tied or bool(policy.same_node)
        self._holders = [pod for pod in head.holders if not pod.deleting]
        placement = portable(self._pod.placement, namespace, cluster, settings)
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
        target = self._target() if expecting else ""
        homeless = expecting and not target
        if homeless and head.owner is None:
            target = self._last_foothold()
        if target:
            alert = self._pod.priority > 0
            self._want(target, incoming=True, replacement=head.replacement, alert=alert, tied=self._tied or homeless)
            home = home or target
        if self._standby and self._same_node and home:
            self._want(home, spare=True)

        # Whatever its mode, a head whose node is closing needs room elsewhere before it is evicted.
        endangered = head.owner is not None and not self._finder.is_usable(home)
        loose = tuple(pod for pod in self._holders if not pod.place)
        away, floats = "", False
        if not self._tied and (endangered or (self._standby and not (self._same_node and home))):
            if away := self._away(home, search=not expecting):
                self._want(away, spare=True)
            # The Unschedulable standby keeps asking for a node until room on one is really claimed.
            claimed = bool(away) and any(pod.place == away for pod in self._holders)
            unborn = homeless and head.replacement is None and not head.leaving
            floats = not claimed if loose else not away and (not expecting or unborn)
            if not self._runs_on(away):
                self._make_do(home, beside=self._standby and self._finder.is_usable(home))

        floating = replace(self._blank, holders=loose, incoming=homeless, spare=floats, leaving=head.leaving)
        return Siting(
            tuple(self._sites.values()),
            replace(floating, replacement=head.replacement if homeless else None),
            away,
            self._avoid(home) if floats and not loose else (),
            drain_safe=self._runs_on(away) if head.owner else None,
            searching=self._searching,
        )

    @cached_property
    def _filters(self) -> Filters:
        head = self._head
        without = {pod.uid for pod in (head.owner, *head.leaving) if pod}
        return Filters(self._cluster, self._pod, without, self._finder.scans)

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

    def _last_foothold(self) -> str:
        """With nowhere to go, the room on a node that is closed to it now is kept, since the node may open again."""
        places = (pod.place for pod in (*self._head.leaving, *self._holders))
        return next((name for name in places if self._may_open(name)), "")

    def _make_do(self, home: str, beside: bool) -> None:
        """Until a standby runs on another node, keep one whose node may recover, and use room `beside` the head."""
        old = (
            pod.node for pod in self._holders if pod.node not in self._sites and pod.node != home and not pod.terminal
        )
        if ailing := next((name for name in old if self._may_open(name)), ""):
            self._want(ailing, spare=True)
        stranded = any(pod.unschedulable and not pod.place for pod in self._holders)
        had_room = any(pod.place == home for pod in (*self._holders, *self._head.leaving))
        if beside and (self._runs_on(home) or ((stranded or had_room) and self._has_room(home))):
            self._want(home, spare=True)

    def _may_open(self, name: str) -> bool:
        """Whether nothing but its taints and its state keep the head off the node."""
        return self._finder.is_staying(name) and not self._filters.obstacle(self._cluster.nodes[name], taints=())

    def _find(self, besides: Collection[str]) -> str:
        self._searching = True
        return self._finder.find(self._share, self._filters, besides, self._before)

    def _avoid(self, home: str) -> tuple[str, ...]:
        strayed = {pod.node for pod in self._holders if pod.node != home and self._finder.is_usable(pod.node)}
        return tuple(sorted({*self._finder.decoys(self._share, self._filters, [home]), *strayed}))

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
