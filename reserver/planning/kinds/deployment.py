"""A Deployment's pods have no lasting names, so its heads are matched up afresh on every pass.

Apart from its running pods it owns a number of rooms: a placeholder's, a terminating pod's, or free room under a
claim. Absent replicas get one each first, and then every head gets one as its standby. The Pending pod of a surge
takes an outgoing pod's standby.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, count

from reserver.model.policy import Policy
from reserver.model.records import Pod, Workload
from reserver.model.resources import Resources
from reserver.planning.cluster import Cluster
from reserver.planning.filters import Filters
from reserver.planning.finder import Finder
from reserver.planning.kinds.head import MOST_UNBORN, Head, age

_REVISION = "pod-template-hash"


@dataclass(eq=False)
class _Room:
    node: str
    slot: str
    pods: list[Pod]
    """What occupies it, and the claim on it."""

    @property
    def occupied(self) -> bool:
        return any(pod.hold is None and pod.node and not pod.terminal for pod in self.pods)


@dataclass(eq=False)
class _Replica:
    slot: str = ""
    owner: Pod | None = None
    replacement: Pod | None = None
    node: str = ""
    pods: list[Pod] = field(default_factory=list)
    has_standby: bool = False


def heads(cluster: Cluster, finder: Finder, workload: Workload, policy: Policy) -> list[Head]:
    replicas = workload.template.replicas
    if not replicas:
        return []
    pods = sorted(cluster.owned[workload.ref], key=age)
    holders = sorted((pod for pod in cluster.holders[workload.ref] if pod.hold and not pod.hold.headroom), key=age)
    slots = set(map(_slot, holders))
    # A ReplicaSet leaves evicted pods behind for good; one counts only while room is still held for it.
    leaving = [pod for pod in pods if pod.node and (pod.deleting or (pod.terminal and pod.name in slots))]
    pending = sorted((pod for pod in pods if pod.waiting), key=lambda pod: not _destination(cluster, pod))
    live = [_Replica(pod.name, pod, node=pod.node) for pod in pods if pod.node and not pod.leaving]
    rooms = _rooms(finder, workload, holders, leaving, pending)

    vacated = len(leaving) + sum(bool(pod.hold and pod.hold.kept) for pod in holders)
    absent = min(max(replicas - len(live), 0), len(pending) + vacated + MOST_UNBORN)
    vacant = [_Replica(replacement=pod) for pod in pending[:absent]]
    vacant += [_Replica() for _ in range(absent - len(vacant))]
    beside = bool(policy.same_node)
    _house(cluster, vacant, rooms, live, beside)
    _name(vacant, live, leaving)
    _give_standbys(live + vacant, rooms, beside)

    # Pods beyond `replicas` are about to go, so those without a standby get none.
    live.sort(key=lambda each: not each.has_standby)
    live = live[: max(replicas, sum(each.has_standby for each in live))]
    _host(cluster, pending[absent:], live)
    _share_out([*holders, *leaving], live + vacant)
    if not beside:
        _trade_standbys(cluster, finder, live)
    return [
        Head(
            each.slot,
            each.owner,
            tuple(pod for pod in each.pods if pod.hold is None and pod.node),
            each.replacement,
            tuple(pod for pod in each.pods if pod.hold),
            outdated=workload.rolling,
        )
        for each in live + vacant
    ]


def _rooms(
    finder: Finder, workload: Workload, holders: list[Pod], leaving: list[Pod], pending: list[Pod]
) -> list[_Room]:
    by_node: dict[str, list[Pod]] = {}
    for pod in (*leaving, *(pod for pod in holders if not pod.leaving), *(pod for pod in pending if pod.nominated)):
        by_node.setdefault(pod.place, []).append(pod)
    usable = sorted(filter(finder.is_usable, by_node))
    return [room for node in usable for room in _rooms_on(node, by_node[node], finder.left_for(workload.ref, node))]


def _rooms_on(node: str, pods: list[Pod], free: Resources) -> list[_Room]:
    """A claim is on the room of the pod that it was made for, or on free room, or on any room that has no claim."""
    bound = [_Room(node, _slot(pod), [pod]) for pod in pods if pod.node and not pod.terminal]
    unclaimed = sorted(bound, key=lambda room: not room.occupied)
    claims = [pod for pod in pods if not pod.node]
    ended = [pod for pod in pods if pod.terminal and pod.name not in map(_slot, claims)]
    rooms = []
    for pod in (*claims, *ended):
        size = pod.requests & pod.hold.kept if pod.hold and pod.hold.kept else pod.requests
        room = next((room for room in unclaimed if room.occupied and room.slot == _slot(pod)), None)
        if room is None and size.fits(free):
            free -= size
            rooms.append(_Room(node, _slot(pod), [pod]))
        elif unclaimed and not pod.node:
            room = room or unclaimed[0]
            unclaimed.remove(room)
            room.pods.append(pod)
    return rooms + bound


def _house(cluster: Cluster, vacant: list[_Replica], rooms: list[_Room], live: list[_Replica], beside: bool) -> None:
    """Give each absent replica a room to land in. If its standby is to be `beside` it, prefer a node that has two."""
    theirs = {each.slot for each in live}
    surplus = Counter(room.node for room in rooms)
    surplus.subtract(each.node for each in live)
    for replica in vacant:
        pod = replica.replacement
        destination = _destination(cluster, pod) if pod else ""
        # Only a pod that the scheduler has turned away takes a running pod's standby.
        ranks = [
            (
                room.node != destination,
                beside and surplus[room.node] < 2,
                room.slot in theirs,
                room.occupied == bool(pod),
                -len(room.pods),
                index,
            )
            for index, room in enumerate(rooms)
            if room.slot not in theirs or (pod and pod.unschedulable)
        ]
        if ranks:
            room = rooms.pop(min(ranks)[-1])
            surplus[room.node] -= 2
            replica.node, replica.pods, replica.slot = room.node, [*room.pods], room.slot


def _name(vacant: list[_Replica], live: list[_Replica], leaving: list[Pod]) -> None:
    used = {each.slot for each in live}
    names = chain((pod.name for pod in leaving), (f"replica-{index}" for index in count()))
    for replica in vacant:
        while not replica.slot or replica.slot in used:
            replica.slot = next(names)
        used.add(replica.slot)


def _give_standbys(replicas: list[_Replica], rooms: list[_Room], beside: bool) -> None:
    """First what each already has, then any room in the right place, and last a room beside it as a stopgap."""
    own: dict[str, list[_Room]] = {}
    for room in rooms:
        own.setdefault(room.slot, []).append(room)
    left = dict.fromkeys(rooms)
    for only_own, same_node in ((True, beside), (False, beside), (True, True), (False, True)):
        for replica in replicas:
            options = () if replica.has_standby else own.get(replica.slot, ()) if only_own else left
            if found := next(
                (each for each in options if each in left and (each.node == replica.node) == same_node), None
            ):
                del left[found]
                replica.pods += found.pods
                replica.has_standby = True


def _host(cluster: Cluster, surge: list[Pod], live: list[_Replica]) -> None:
    for pod in surge:
        destination, revision = _destination(cluster, pod), pod.labels.get(_REVISION)
        ranks = [
            (
                not any(other.place == destination for other in each.pods),
                not each.has_standby,
                each.owner.labels.get(_REVISION) == revision,
                index,
            )
            for index, each in enumerate(live)
            if each.owner and not each.replacement
        ]
        if ranks:
            live[min(ranks)[-1]].replacement = pod


def _share_out(pods: list[Pod], replicas: list[_Replica]) -> None:
    """What is in no room stays with the head that it was made for, or else goes to one that could use it."""
    given = {pod.uid for replica in replicas for pod in replica.pods}
    by_slot = {replica.slot: replica for replica in replicas}
    homeless = [replica for replica in replicas if not replica.node]
    unguarded = [replica for replica in replicas if not replica.has_standby]
    for pod in pods:
        if pod.uid not in given:
            needy = homeless if pod.place else unguarded
            if replica := by_slot.get(_slot(pod)) or (needy.pop(0) if needy else None):
                replica.pods.append(pod)


def _trade_standbys(cluster: Cluster, finder: Finder, live: list[_Replica]) -> None:
    """A head whose standby runs beside it swaps with another, if each then has one on another node."""
    resting = [(each, pod) for each in live if (pod := _sole_standby(each))]
    donors = [(each, pod) for each, pod in resting if pod.node != each.node]
    for stuck in (each for each, pod in resting if pod.node == each.node):
        for donor, standby in donors:
            if stuck.node not in (donor.node, standby.node):
                assert stuck.owner and donor.owner
                moves = ((stuck.owner, standby.node), (donor.owner, stuck.node))
                if all(finder.suits(node, Filters(cluster, owner, scans=finder.scans)) for owner, node in moves):
                    stuck.pods, donor.pods = donor.pods, stuck.pods
                    donors.remove((donor, standby))
                break  # Replicas are alike, so what keeps these two apart would keep the next.


def _sole_standby(replica: _Replica) -> Pod | None:
    """Its running placeholder, if nothing of its room is changing hands."""
    placed = [pod for pod in replica.pods if pod.place]
    resting = len(placed) == 1 and placed[0].hold and placed[0].node and not replica.replacement
    return placed[0] if resting and not placed[0].leaving else None


def _slot(pod: Pod) -> str:
    return pod.hold.slot if pod.hold else pod.name


def _destination(cluster: Cluster, pod: Pod) -> str:
    return cluster.binding[pod.uid][1] if pod.uid in cluster.binding else pod.nominated
