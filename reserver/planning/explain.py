"""Each reservation's state, and one sentence on why."""

from __future__ import annotations

import math
from typing import NamedTuple

from reserver.model.actions import Create
from reserver.model.policy import PLACEHOLDER_CLASS
from reserver.model.records import Node
from reserver.model.resources import NOTHING, Resources
from reserver.model.status import State, Status
from reserver.planning.holders import Holders
from reserver.planning.ledger import Entry, Ledger
from reserver.planning.phases import Phase
from reserver.planning.reservation import Pass, Reservation
from reserver.planning.route import Route, Way

DEBOUNCE = 3.0
"""Seconds for which trouble in a hand-over must last to be reported. Views of a busy node are briefly wrong."""


class Verdict(NamedTuple):
    state: State
    reason: str = ""
    short: Resources = NOTHING


def explain(run: Pass, node: Node, phase: Phase, ledger: Ledger, holders: Holders, route: Route | None) -> Verdict:
    entry, reservation = holders.entry, holders.entry.reservation
    if holders.lacking and (refusal := run.cluster.refusals.get((reservation.workload, Create))):
        return Verdict(State.REFUSED, refusal)
    if reservation.incoming:
        return _explain_owner(run, node, phase, ledger, entry, route)
    if not reservation.spare:
        return Verdict(State.WATCHING)
    if not entry.spare:
        return Verdict(State.RESTORING, f"the pods that Karpenter launched {node.name} for land first")
    if entry.spare_short:
        return _shortage(run, node, ledger, entry, entry.spare_short, "the spare share")
    if all(pod and pod.node for _, pod in holders.pairs):
        return Verdict(State.HELD)
    if entry.rejected:
        return Verdict(State.RESTORING, f"the kubelet on {node.name} rejected or evicted the placeholder")
    if reservation.alert:
        return Verdict(State.RESTORING, f"a claim holds the room on {node.name} for the rollout")
    return Verdict(State.RESTORING, f"the placeholder is on its way to {node.name}")


def absence(run: Pass, reservation: Reservation) -> Verdict | None:
    """The verdict on an owner that has no pod at all, once that has lasted too long."""
    patience = run.settings.claim_patience
    if reservation.due and run.timers.passed(patience, reservation.workload, reservation.slot, "absent"):
        return Verdict(State.MISSING, f"no replacement pod has appeared for {patience:g} s")
    return None


def status_of(entry: Entry, verdict: Verdict, route: Route | None = None) -> Status:
    reservation = entry.reservation
    return Status(
        reservation.workload,
        reservation.slot,
        verdict.state,
        verdict.reason,
        reservation.owner.node if reservation.owner else reservation.node,
        reservation.share,
        entry.running[0].requests if len(entry.running) == 1 else entry.held,
        verdict.short,
        handing_over=reservation.incoming,
        guarded=bool(entry.had),
        replacement=reservation.replacement.uid if reservation.replacement else "",
        best_effort=route is not None and route.best_effort,
    )


def _explain_owner(run: Pass, node: Node, phase: Phase, ledger: Ledger, entry: Entry, route: Route | None) -> Verdict:
    reservation, timers = entry.reservation, run.timers
    condition = (reservation.workload, reservation.slot)
    absent = route is None and not entry.leaving and phase is Phase.OPEN
    if absent and (missing := absence(run, reservation)):
        kept = f"; its room on {node.name} is kept" if not entry.owner_short else ""
        return missing._replace(reason=missing.reason + kept)
    if entry.owner_short and timers.passed(DEBOUNCE, *condition, "short"):
        return _shortage(run, node, ledger, entry, entry.owner_short, "the owner")
    if route is None:
        if entry.leaving:
            return Verdict(State.HAND_OVER, f"the owner on {node.name} is terminating")
        reason = "waiting for the replacement pod" if phase is Phase.OPEN else f"{node.name} is {phase.value}"
        return Verdict(State.HAND_OVER, reason)
    if route.way is Way.BLOCKED:
        lasting = phase is not Phase.JOINING and not entry.leaving and timers.passed(DEBOUNCE, *condition, "blocked")
        return Verdict(State.BLOCKED if lasting else State.HAND_OVER, f"the replacement cannot run: {route.reason}")
    if route.reason and timers.passed(run.settings.claim_patience, *condition, "unplaced"):
        return Verdict(State.BLOCKED, f"the replacement fits {node.name} but is not scheduled, and {route.reason}")
    if route.best_effort:
        return Verdict(State.HAND_OVER, f"best effort on {node.name}, because {route.reason}")
    return Verdict(State.HAND_OVER, f"the replacement is on its way to {node.name}")


def _shortage(run: Pass, node: Node, ledger: Ledger, entry: Entry, short: Resources, whom: str) -> Verdict:
    reason = f"{node.name} is {short.describe()} short for {whom}"
    if entry.hopeless:
        return Verdict(State.SHORT, f"{reason}, which would not fit even beside its DaemonSets alone", short)
    name = entry.reservation.policy.priority_class
    priority = run.cluster.priorities.get(run.basis(name), 0 if name == PLACEHOLDER_CLASS else math.inf)
    latest = max(ledger.others, key=lambda pod: (not pod.node, pod.created, pod.priority), default=None)
    if latest is not None and latest.priority > priority:
        return Verdict(State.OUTRANKED, f"{reason}: a pod of priority {latest.priority} took the room", short)
    return Verdict(State.SHORT, reason, short)
