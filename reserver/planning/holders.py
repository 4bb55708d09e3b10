"""Moves one reservation's pause pods towards what it wants, making before it breaks."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from reserver.model.actions import Action, Adopt, Delete, Heartbeat, Nominate, Shape, Ungate
from reserver.model.records import Hold, Node, Pod
from reserver.model.resources import NOTHING, Resources
from reserver.model.selectors import Record, untolerated
from reserver.planning.ledger import Entry, Ledger, largest, total
from reserver.planning.phases import Phase, is_windows, lasting_taints
from reserver.planning.reservation import Pass
from reserver.planning.route import SETTLE
from reserver.planning.shapes import pinned_shape

OVERLAP = 0.25
"""Seconds for which a claim outlasts the bind that ends it. The scheduler may see the two writes in either order."""
_HEARTBEAT = 5.0
_GATHERING_HEARTBEAT = 30.0


class Want(Record, frozen=True):
    """One pause pod that should exist."""

    size: Resources
    spare: bool
    gated: bool
    granted: bool
    """The ledger has room for it; otherwise it only gathers."""


class Holders:
    """Pairs an entry's pause pods with its wants. Pods are interchangeable: a claim made for one may serve another."""

    def __init__(self, run: Pass, node: Node, phase: Phase, entry: Entry, wants: list[Want], basis: str) -> None:
        self._run, self._node, self._phase, self._basis = run, node, phase, basis
        self.entry = entry
        self.surplus = sorted((*entry.running, *entry.loose, *entry.claims), key=lambda pod: (pod.created, pod.name))
        self.pairs = [(want, self._take(want)) for want in wants]

    @property
    def firm(self) -> bool:
        """Whether all room that the reservation was granted is held by the pods that are to stay."""
        return all(pod and self._holds(pod) for want, pod in self.pairs if want.granted)

    @property
    def lacking(self) -> bool:
        return any(pod is None for _, pod in self.pairs)

    def make(self, ledger: Ledger) -> Iterator[Action]:
        for want, pod in self.pairs:
            if pod is None:
                yield self._create(want, ledger)
            elif pod.node:
                if want.spare and pod.hold and (pod.hold.expires or pod.hold.slot != self.entry.reservation.slot):
                    hold = replace(pod.hold, slot=self.entry.reservation.slot, kept=NOTHING, expires=False)
                    yield Adopt(pod, hold, self._owner)
            elif pod.nominated != self._node.name:
                if pod.placement.gated or pod.unschedulable:
                    yield Nominate(pod, self._node.name)
            elif pod.placement.gated:
                if self._may_run(want) and pod.requests.fits(ledger.open_room + pod.requests):
                    yield Ungate(pod)
                elif self._run.timers.passed(_GATHERING_HEARTBEAT if _idle(want) else _HEARTBEAT, pod.uid, pod.version):
                    yield Heartbeat(pod)

    def _may_run(self, want: Want) -> bool:
        """Clearing away a rejected placeholder is paced, and so sets the pace of the next try."""
        return not want.gated and self._phase is Phase.OPEN and not self.entry.rejected

    def _take(self, want: Want) -> Pod | None:
        candidates = [pod for pod in self.surplus if self._serves(pod, want)]
        if not candidates:
            return None

        def rank(pod: Pod) -> tuple[bool, ...]:
            expires = pod.hold is not None and pod.hold.expires
            return not pod.node, pod.placement.gated, not pod.nominated, expires == want.spare

        best = min(candidates, key=rank)
        self.surplus.remove(best)
        return best

    def _serves(self, pod: Pod, want: Want) -> bool:
        if pod.hold is None or not pod.hold.shape.startswith(self._basis) or (want.gated and not pod.placement.gated):
            return False
        if pod.requests != want.size:
            # A hand-over is no time to trim a claim that is a little large, unless it has no room.
            roomy = self.entry.reservation.incoming and not self.entry.owner_short
            return roomy and want.size.fits(pod.requests)
        if want.gated or pod.node:
            return True
        taints = lasting_taints(self._node, self._run.settings)
        if pod.placement.selects(self._node) and not untolerated(taints, pod.placement.tolerations):
            return True
        return pod.hold.shape == self._run.digest(self._shape())  # Admission did this, and would do it again.

    def _shape(self) -> Shape:
        reservation = self.entry.reservation
        if reservation.placement is None:
            return pinned_shape(self._node, reservation.policy.priority_class, self._run.settings)
        return Shape(reservation.placement, reservation.policy.priority_class, is_windows(self._node))

    def _holds(self, pod: Pod) -> bool:
        nominated = pod.nominated == self._node.name
        return bool(pod.node) or (nominated and self._run.timers.passed(SETTLE, pod.uid, "nominated"))

    @property
    def _owner(self) -> Node | None:
        return self._node if self.entry.reservation.workload.kind == "DaemonSet" else None

    def _create(self, want: Want, ledger: Ledger) -> Action:
        entry, node, run = self.entry, self._node, self._run
        reservation = entry.reservation
        # With free room and no rival for it, a spare needs no claim first.
        direct = (
            want.spare
            and self._may_run(want)
            and reservation.placement is None
            and not entry.had
            and want.size.fits(ledger.open_room)
            and not any(run.cluster.contenders(node, ledger.free))
        )
        closed = self._phase is not Phase.OPEN and not entry.owner_short and want.granted
        kept = want.size if closed else want.size & entry.had
        hold = Hold(
            reservation.workload,
            reservation.slot,
            node.name,
            kept,
            policy=reservation.policy.source,
            standby=entry.spare,
        )
        return run.create(hold, want.size, self._shape(), claim=not direct, owner=self._owner)


def release(run: Pass, pod: Pod, overlap: bool = True) -> Iterator[Delete]:
    """Delete one of reserver's pods."""
    if not pod.deleting and (not (overlap and _is_nominee(pod)) or run.timers.passed(OVERLAP, pod.uid, "surplus")):
        yield Delete(pod)


def wake_for_released_claims(run: Pass, node: Node, room: Resources) -> None:
    """Mark the plan's deletions of claims if a waiting pod fits once all of them are gone.

    `room` is what the scheduler sees free on the node before that.
    """
    steps = run.plan.steps
    released = {
        index: step.action.pod
        for index, step in enumerate(steps)
        if isinstance(step.action, Delete) and _is_nominee(step.action.pod)
    }
    if released and _is_awaited(run, node, room + total(released.values())):
        for index, pod in released.items():
            steps[index] = replace(steps[index], action=Delete(pod, wakes=True))


def held_size(entry: Entry) -> Resources:
    return largest(pod.requests for pod in entry.reservation.holders if not pod.leaving)


def _is_awaited(run: Pass, node: Node, room: Resources) -> bool:
    expected = (pod for pod in run.cluster.at[node.name] if pod.waiting and not pod.placement.gated)
    return any(pod.unschedulable for pod in expected) or any(run.cluster.contenders(node, room, ours_too=True))


def _is_nominee(pod: Pod) -> bool:
    return bool(pod.nominated) and not pod.node


def _idle(want: Want) -> bool:
    return want.spare and not want.granted
