"""One pass over one node: every reservation on it, served together."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from reserver.model.actions import Action, Bind, Create, Delete, LiftTaint, Nominate, Step
from reserver.model.records import Node, Pod, Ref
from reserver.model.resources import NOTHING
from reserver.model.status import Notice, State
from reserver.planning.budget import RECHECK
from reserver.planning.explain import Verdict, explain, status_of
from reserver.planning.holders import Holders, held_size, release, wake_for_released_claims
from reserver.planning.ledger import Entry, Ledger, total
from reserver.planning.phases import Phase, join_deadline
from reserver.planning.reservation import Pass, Reservation
from reserver.planning.route import SETTLE, Route, Way, choose_route
from reserver.planning.wants import defers_spare, wants_of

_BREAK_ANYWAY = 30.0
"""Seconds after which a Pending owner gets its placeholder's room although no claim could be made to guard it."""
_BREAK_IF_REFUSED = 2.0
_VANISH = 3.0
"""Seconds for which a deleted placeholder is expected to go. Even a forced deletion shows it Terminating first."""


def plan_node(run: Pass, node: Node, phase: Phase, reservations: list[Reservation]) -> None:
    cluster, timers = run.cluster, run.timers
    served = {pod.uid for reservation in reservations for pod in reservation.holders}
    orphans = [p for p in cluster.at[node.name] if p.hold and not p.hold.headroom and p.uid not in served]
    for pod in cluster.at[node.name]:
        if pod.hold and pod.nominated == node.name:
            timers.elapsed(pod.uid, "nominated")
    if phase is Phase.JOINING:
        timers.reached(join_deadline(node, run.settings))

    run.budget.retain(run.key, {(r.workload, r.slot) for r in reservations})
    active: list[Entry] = []
    paused: list[Entry] = []
    for reservation in reservations:
        entry = Entry(reservation, cluster)
        if not phase.usable and not (reservation.tied and reservation.incoming and phase is not Phase.DEPARTING):
            paused.append(entry)
        elif admitted := _admit(run, entry):
            admitted.spare &= not defers_spare(run, node, phase, admitted)
            active.append(admitted)

    deleted = (pod for pod in cluster.at[node.name] if pod.hold and pod.deleting and pod.node and not pod.terminal)
    vanishing = total(pod for pod in deleted if not timers.passed(_VANISH, pod.uid, "deleted"))
    ledger = Ledger(cluster, node, active, starting=phase is Phase.JOINING, vanishing=vanishing)
    for entry in paused:
        _pause(run, node, phase, ledger, entry)
    for pod in orphans:
        assert pod.hold is not None
        _add(run, pod.hold.workload, not pod.node, release(run, pod))
    firm = _serve(run, node, phase, ledger)
    wake_for_released_claims(run, node, ledger.open_room)
    _open_node(run, node, firm)


def _serve(run: Pass, node: Node, phase: Phase, ledger: Ledger) -> bool:
    """Plan every active reservation. Returns whether all granted room is firmly held."""
    routes: dict[Entry, Route] = {}
    for entry in ledger.entries:
        if pod := entry.reservation.replacement:
            route = routes[entry] = choose_route(run, node, ledger, entry, pod)
            if route.way is Way.BIND and not entry.binding:
                ledger.free -= entry.need
                entry.base = NOTHING
    ledger.crowded |= any(route.way in (Way.JAMMED, Way.NOMINATE, Way.RELEASE) for route in routes.values())
    jammed = any(route.way is Way.JAMMED for route in routes.values())
    # Claims count against each other, so a spare that has its room cannot be bound beside one that is gathering.
    ledger.crowded |= any(_is_restoring(entry) for entry in ledger.entries)

    bases = {name: run.basis(name) for name in {entry.reservation.policy.priority_class for entry in ledger.entries}}
    everyone = []
    for entry in ledger.entries:
        wants = wants_of(run, phase, ledger, entry, routes.get(entry), jammed)
        everyone.append(Holders(run, node, phase, entry, wants, bases[entry.reservation.policy.priority_class]))
    firmness = [holders.firm for holders in everyone]
    desperate = any(_is_desperate(run, holders, firm) for holders, firm in zip(everyone, firmness, strict=True))
    owners_firm = all(firm for holders, firm in zip(everyone, firmness, strict=True) if holders.entry.need)

    for holders, firm in zip(everyone, firmness, strict=True):
        entry, reservation = holders.entry, holders.entry.reservation
        way = routes[entry].way if entry in routes else None
        actions = list(holders.make(ledger))
        if reservation.replacement and way in (Way.BIND, Way.NOMINATE):
            actions.append((Bind if way is Way.BIND else Nominate)(reservation.replacement, node.name))
        actions += [Delete(pod) for pod in entry.rejected]
        may_break = firm and (owners_firm or not entry.yields) and not entry.binding
        for pod in holders.surplus:
            if (may_break or (desperate and (entry.need or entry.yields))) and not _is_stopgap(entry, pod):
                actions += release(run, pod, overlap=way is not Way.RELEASE)
        _add(run, reservation.workload, _is_urgent(entry, phase), actions)
        if not holders.pairs:
            run.budget.charge(run.key, (reservation.workload, reservation.slot), held_size(entry))
        verdict = explain(run, node, phase, ledger, holders, routes.get(entry))
        run.plan.statuses.append(status_of(entry, verdict, routes.get(entry)))
    if all(firmness) or desperate:
        for pod in ledger.evicted_headroom:
            _add(run, pod.hold.workload if pod.hold else None, True, [Delete(pod)])
    return all(firmness)


def _admit(run: Pass, entry: Entry) -> Entry | None:
    """Apply the caps. A reservation that may not grow keeps what it holds."""
    reservation = entry.reservation
    slot, held = (reservation.workload, reservation.slot), held_size(entry)
    wanted = reservation.share if reservation.incoming or reservation.spare else NOTHING
    refusal = "" if wanted.fits(held) else run.budget.refusal(slot, wanted)
    run.budget.charge(run.key, slot, held if refusal else wanted | held)
    if not refusal:
        return entry
    run.timers.recheck(RECHECK)
    run.plan.statuses.append(status_of(entry, Verdict(State.REFUSED, refusal)))
    if not held:
        _add(run, reservation.workload, False, [Delete(pod) for pod in entry.rejected])
        return None
    return Entry(replace(reservation, share=held), run.cluster)


def _pause(run: Pass, node: Node, phase: Phase, ledger: Ledger, entry: Entry) -> None:
    """Make nothing on a closed node. A placeholder that runs there stays until it is evicted or in the way."""
    reservation = entry.reservation
    pending = total(pod for pod in run.cluster.at[node.name] if pod.waiting and pod.pinned and pod.hold is None)
    keep = phase is not Phase.DEPARTING and reservation.spare and pending.fits(ledger.free)
    kept = entry.running[:1] if keep else []
    for pod in reservation.holders:
        if pod not in kept:
            _add(run, reservation.workload, bool(pending), release(run, pod))
    run.budget.charge(run.key, (reservation.workload, reservation.slot), total(kept))
    status = status_of(entry, Verdict(State.PAUSED, f"{node.name} is {phase.value}"))
    run.plan.statuses.append(replace(status, handing_over=False, replacement=""))


def _open_node(run: Pass, node: Node, firm: bool) -> None:
    """Lift the startup taint once the room is held, or when the wait is over."""
    key = run.settings.startup_taint
    if key is None or not any(taint.key == key for taint in node.taints):
        return
    overdue = run.timers.passed(run.settings.startup_timeout, node.uid, "tainted")
    held = run.timers.passed(2 * SETTLE, node.uid, "tainted") and firm  # Heads get a moment to pick the node.
    if overdue and not held:
        message = f"lifted {key} after {run.settings.startup_timeout:g} s although not all room is held"
        run.plan.notices.append(Notice(Ref("Node", "", node.name), "StartupTaintTimeout", message))
    if overdue or held:
        _add(run, None, True, [LiftTaint(node, key)])


def _is_restoring(entry: Entry) -> bool:
    reservation = entry.reservation
    resting = not reservation.incoming and not reservation.alert and not entry.leaving
    return entry.has_spare and resting and bool(entry.claims or entry.loose)


def _is_stopgap(entry: Entry, pod: Pod) -> bool:
    """A placeholder that is too small stays while the right one has no room."""
    return bool(entry.spare_short) and not entry.yields and not entry.need and pod in entry.running[:1]


def _is_desperate(run: Pass, holders: Holders, firm: bool) -> bool:
    pod = holders.entry.reservation.replacement
    waiting = pod is not None and not firm and not holders.entry.owner_short and pod.unschedulable
    refused = (holders.entry.reservation.workload, Create) in run.cluster.refusals
    return waiting and run.timers.passed(_BREAK_IF_REFUSED if refused else _BREAK_ANYWAY, pod and pod.uid, "unguarded")


def _is_urgent(entry: Entry, phase: Phase) -> bool:
    """Opting in is routine, however many nodes it reaches. Room that is changing hands is not."""
    reservation = entry.reservation
    if reservation.incoming and (reservation.holders or reservation.replacement or reservation.placement):
        return True
    returning = any(
        pod.hold and pod.hold.expires and (pod.hold.kept or not entry.spare_short) for pod in reservation.holders
    )
    return returning or entry.yields or bool(reservation.leaving) or phase is not Phase.OPEN


def _add(run: Pass, workload: Ref | None, urgent: bool, actions: Iterable[Action]) -> None:
    run.plan.steps += (Step(action, workload, urgent) for action in actions)
