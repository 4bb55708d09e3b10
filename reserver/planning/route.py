"""How a Pending replacement gets into the room that is held for it."""

from __future__ import annotations

from enum import Enum, auto

from reserver.model.actions import Bind, Nominate
from reserver.model.records import Node, Pod
from reserver.model.selectors import Record
from reserver.planning.filters import Filters
from reserver.planning.ledger import Entry, Ledger, total
from reserver.planning.reservation import Pass

SETTLE = 0.1
"""Seconds for the scheduler to have seen a write that we have seen."""
IN_FLIGHT = 1.0
"""Seconds for a bind to land that the scheduler decided on before a claim on free room existed."""
_SCHEDULERS_TURN = 1.0
_OUTRANKING_TURN = 3.0
_CLAIM_OVERDUE = 5.0
_BLOCKED_RECHECK = 2.0
_OFFER = 20.0
"""Seconds for which a claim makes way, and then for which it is back. The scheduler's backoff is at most 10."""


class Way(Enum):
    WAIT = auto()
    BLOCKED = auto()
    """It cannot run on this node at present."""
    SCHEDULER = auto()
    """No claim is in its way."""
    BIND = auto()
    JAMMED = auto()
    """It needs the scheduler, for which other claims hide its room."""
    NOMINATE = auto()
    RELEASE = auto()
    """Its claim makes way."""


class Route(Record, frozen=True):
    way: Way
    reason: str = ""
    best_effort: bool = False


def choose_route(run: Pass, node: Node, ledger: Ledger, entry: Entry, pod: Pod) -> Route:
    timers, share = run.timers, entry.reservation.share
    if entry.binding:
        return Route(Way.BIND if run.cluster.binding[pod.uid][1] == node.name else Way.WAIT)
    filters = Filters(run.cluster, pod)
    if obstacle := "it has a scheduling gate" if pod.placement.gated else filters.obstacle(node):
        timers.recheck(_BLOCKED_RECHECK)  # What blocks it may be on any node, or no pod at all.
        return Route(Way.BLOCKED, obstacle)
    room = ledger.room_for(entry)
    if entry.owner_short or not pod.requests.fits(room):
        return Route(Way.WAIT)
    timers.elapsed(pod.uid, "fits")

    # The claim's own presence must not change the answer, or dropping it would bring it back.
    priority = max((holder.priority for holder in entry.reservation.holders), default=pod.priority)
    outranks = pod.priority > priority
    others = total(p for p in ledger.nominees if p.priority >= pod.priority and p not in entry.claims)
    spare = share * (entry.has_spare and not outranks)
    visible = ledger.free - others - spare
    in_sight = pod.requests.fits(visible if outranks else visible - share * (1 + bool(entry.spare_short)))
    turn = _OUTRANKING_TURN if outranks else _SCHEDULERS_TURN
    if in_sight and (outranks or not pod.unschedulable) and not timers.passed(turn, pod.uid, "fits"):
        return Route(Way.SCHEDULER)

    doubt = _why_not_bind(run, entry, pod) or filters.doubt(node)
    if not doubt:
        if claims := [
            each for each in entry.claims if each.nominated == node.name and pod.requests.fits(each.requests)
        ]:
            safe = any(_has_settled(run, claim, pod) for claim in claims)
            return Route(Way.BIND if safe and not _is_contested(run, node, ledger, pod, priority) else Way.WAIT)
        if not timers.passed(_CLAIM_OVERDUE, pod.uid, "fits"):
            return Route(Way.WAIT)
        doubt = "its claim could not be made"
    if in_sight:
        return Route(Way.SCHEDULER, doubt)
    if not pod.requests.fits(visible):
        return Route(Way.JAMMED, doubt, best_effort=True)
    if not timers.window(_OFFER, _OFFER, pod.uid, "offered"):
        return Route(Way.WAIT, doubt, best_effort=True)
    untouchable = run.settings.no_bind or (entry.reservation.workload, Nominate) in run.cluster.refusals
    if untouchable or pod.nominated == node.name:
        return Route(Way.RELEASE, doubt, best_effort=True)
    # A failed attempt clears a nomination, so let the scheduler's first one pass.
    tried = pod.unschedulable or timers.passed(_SCHEDULERS_TURN, pod.uid, "fits")
    return Route(Way.NOMINATE if tried else Way.WAIT, doubt, best_effort=True)


def _why_not_bind(run: Pass, entry: Entry, pod: Pod) -> str:
    if run.settings.no_bind:
        return "binding is switched off"
    if not pod.requests.fits(entry.reservation.share):
        return "it requests more than its share"
    return run.cluster.refusals.get((entry.reservation.workload, Bind), "")


def _has_settled(run: Pass, claim: Pod, pod: Pod) -> bool:
    """Whether the claim has held the pod's room for so long that the scheduler can have given it to nobody."""
    never_free = claim.hold is not None and pod.requests.fits(claim.hold.kept)
    return run.timers.passed(SETTLE if never_free else IN_FLIGHT, claim.uid, "nominated")


def _is_contested(run: Pass, node: Node, ledger: Ledger, pod: Pod, priority: int) -> bool:
    """Claims do not hold against higher priorities, so such a pod may be landing in this room right now."""
    pinned = (p for p in run.cluster.at[node.name] if p.waiting and p.hold is None and not p.nominated)
    rivals = [
        rival
        for rival in (*run.cluster.contenders(node, ledger.free), *pinned)
        if rival.priority > max(priority, pod.priority) and rival.requests.fits(ledger.free)
    ]
    contested = bool(rivals) and not (pod.requests + total(rivals)).fits(ledger.free)
    return contested and not run.timers.passed(IN_FLIGHT, pod.uid, "fits")
