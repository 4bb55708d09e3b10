"""Which pause pods a reservation should have on its node right now, and in which form."""

from __future__ import annotations

from reserver.model.records import Node
from reserver.model.resources import NOTHING
from reserver.planning.holders import Want
from reserver.planning.ledger import Entry, Ledger
from reserver.planning.phases import Phase, is_karpenters, join_deadline
from reserver.planning.reservation import Pass
from reserver.planning.route import Route, Way

_LANDING_RECHECK = 2.0


def wants_of(run: Pass, phase: Phase, ledger: Ledger, entry: Entry, route: Route | None, jammed: bool) -> list[Want]:
    """`jammed` says that some owner on the node is waiting for claims without room to get out of its way."""
    reservation = entry.reservation
    if not reservation.incoming and not entry.spare:
        return []
    gated = _needs_claims(run, entry, route) or (reservation.incoming and phase is not Phase.OPEN)
    wants = []
    if reservation.incoming and not (route and route.way is Way.RELEASE):
        if not entry.owner_short:
            wants.append(Want(reservation.share, spare=False, gated=gated, granted=True))
        elif not entry.hopeless and not jammed and (_is_near(entry, route) or _gathers(run, entry)):
            wants.append(Want(reservation.share, spare=False, gated=True, granted=bool(entry.base)))
        elif kept := entry.base & reservation.share:
            # It keeps what it had, so that undoing a bad rollout finds the room still there.
            wants.append(Want(kept, spare=False, gated=gated, granted=True))
    if entry.spare:
        if not entry.spare_short:
            wants.append(Want(reservation.share, spare=True, gated=gated, granted=True))
        # A standby that may run elsewhere looks for another node instead of gathering.
        elif reservation.placement is None and not entry.hopeless and _gathers(run, entry) and not ledger.crowded:
            wants.append(Want(reservation.share, spare=True, gated=True, granted=False))
    return wants


def defers_spare(run: Pass, node: Node, phase: Phase, entry: Entry) -> bool:
    """Karpenter sized its new node for the waiting pods and no spare. Taking their room makes it launch another."""
    reservation = entry.reservation
    if not entry.spare or reservation.placement is not None or not is_karpenters(node):
        return False
    if any(pod.hold and pod.hold.standby for pod in reservation.holders):
        return False
    if phase is not Phase.JOINING:
        free = node.allocatable - run.cluster.used.get(node.name, NOTHING)
        if run.timers.now >= join_deadline(node, run.settings) or not any(run.cluster.contenders(node, free)):
            return False
    run.timers.recheck(_LANDING_RECHECK)
    return True


def _needs_claims(run: Pass, entry: Entry, route: Route | None) -> bool:
    """A hand-over needs claims. A long wait does not, and autoscalers count only placeholders."""
    reservation = entry.reservation
    if not reservation.incoming:
        return reservation.alert
    if route is not None and route.way is not Way.BLOCKED and not (entry.owner_short and entry.hopeless):
        return True
    # The wait starts afresh once the owner has stopped, since that is when its replacement is due.
    wait = "stopping" if entry.leaving else "waiting"
    tired = run.timers.passed(run.settings.claim_patience, reservation.workload, reservation.slot, wait)
    if entry.leaving:
        # The scheduler would preempt for an owner that outranks a placeholder and needs its room.
        return not tired or any(pod.priority > 0 for pod in reservation.leaving)
    resting = any(pod.hold and (pod.hold.expires or not reservation.alert) for pod in (*entry.running, *entry.loose))
    return not tired and not resting


def _is_near(entry: Entry, route: Route | None) -> bool:
    return bool(entry.leaving) or (route is not None and route.way is not Way.BLOCKED)


def _gathers(run: Pass, entry: Entry) -> bool:
    """Gathering keeps other pods from room that nobody uses, so it comes in spells, and again only under a backlog."""
    settings, reservation = run.settings, entry.reservation
    condition = (reservation.workload, reservation.slot, reservation.incoming, "gathering")
    spell = run.timers.window(settings.gather_timeout, settings.gather_retry, *condition)
    return spell == 1 or (spell > 1 and bool(run.cluster.backlog.groups))
