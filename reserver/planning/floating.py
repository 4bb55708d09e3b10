"""The pause pods that the scheduler places wherever it likes: standbys that found no node, and headroom.

Both are meant to be Unschedulable when the cluster is full, because that is what makes an autoscaler add a node.
"""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from reserver.model.actions import Action, Create, Delete, Shape, Step
from reserver.model.policy import HEADROOM_CLASS, Policy
from reserver.model.records import HOSTNAME, Hold, Placement, Pod, Ref, Template, Workload
from reserver.model.resources import NOTHING, Resources
from reserver.model.selectors import both, except_nodes, untolerated
from reserver.model.status import State, Status
from reserver.planning.budget import RECHECK
from reserver.planning.explain import DEBOUNCE, Verdict, absence, status_of
from reserver.planning.kinds.head import age
from reserver.planning.kinds.raycluster import GROUP
from reserver.planning.ledger import Entry, largest, total
from reserver.planning.phases import lasting_taints, phase_of
from reserver.planning.reservation import Pass, Reservation
from reserver.planning.shapes import portable, seen_from
from reserver.planning.siting import Siting

_MOST_AVOIDED = 100


def plan_floating(run: Pass, siting: Siting) -> list[Pod]:
    """Plan and report the part of a head that is on no node. Returns the pause pods that it keeps."""
    reservation = siting.floating
    verdict, kept = Verdict(State.WATCHING), None
    if reservation.spare:
        assert reservation.placement is not None
        shape = _shape(reservation.placement, reservation.policy.priority_class)
        kept = _current(run, reservation.holders, reservation.share, shape)
        verdict = Verdict(State.RESTORING, "the standby is waiting for the scheduler")
        # A standby that the scheduler would put on a node that is no use would be made and deleted without end.
        cannot_ask = len(siting.avoid) > _MOST_AVOIDED
        if kept:
            run.budget.charge(run.key, (reservation.workload, reservation.slot), reservation.share)
        elif not cannot_ask:
            hold = Hold(reservation.workload, reservation.slot, policy=reservation.policy.source, standby=True)
            if refusal := _create(run, hold, reservation.share, shape, siting.avoid):
                verdict = Verdict(State.REFUSED, refusal)
        if (cannot_ask or (kept and kept.unschedulable)) and not siting.away:
            other = "other " if reservation.owner else ""
            reason = f"no {other}node has {_without_slot(reservation.share).describe()} free for the standby"
            verdict = Verdict(State.UNSCHEDULABLE, reason)
    else:
        run.budget.charge(run.key, (reservation.workload, reservation.slot), NOTHING)
    if reservation.incoming and verdict.state is not State.REFUSED:
        verdict = _homeless(run, reservation)
    status = status_of(Entry(reservation, run.cluster), verdict)
    run.plan.statuses.append(replace(status, drain_safe=siting.drain_safe))
    return [kept] if kept else []


def plan_headroom(run: Pass, workload: Workload, policy: Policy) -> list[Pod]:
    """Plan and report a workload's headroom. Returns the pause pods that it keeps."""
    ref = workload.ref
    slots: dict[str, list[Pod]] = {}
    for pod in sorted(run.cluster.holders[ref], key=age):
        node = run.cluster.nodes.get(pod.node)
        # Headroom on a node that takes no pods is none, and is made again elsewhere.
        closed = node is not None and not (node.ready and phase_of(node, run.settings, run.timers.now).usable)
        if pod.hold and pod.hold.headroom and not closed:
            slots.setdefault(pod.hold.slot, []).append(pod)
    suspended = ref.kind == "RayCluster" and not workload.template.replicas
    kept: list[Pod] = []
    for template in () if suspended else workload.workers if ref.kind == "RayCluster" else (workload.template,):
        count = policy.headroom.count(template.replicas)
        if not count:
            continue
        size, shape = _follow(run, workload, template, policy)
        group = f"headroom/{template.group}".rstrip("/")
        pods, refusal = [], ""
        for slot in _headroom_slots(group, count, slots):
            if any(pod.terminal and not pod.deleting for pod in slots.get(slot, ())):
                continue  # Clearing away a rejected pod is paced, and so sets the pace of the next try.
            if pod_in_slot := _current(run, slots.get(slot, ()), size, shape):
                run.budget.charge(run.key, (ref, slot), size)
                pods.append(pod_in_slot)
            else:
                refusal = _create(run, Hold(ref, slot, policy=policy.source, headroom=True), size, shape) or refusal
        kept += pods
        run.plan.statuses.append(_headroom_status(ref, group, size, count, pods, refusal))
    return kept


def headroom_size(size: Resources, template: Template, policy: Policy) -> Resources:
    """On a RayCluster the annotation's requests are the head's, and say nothing of its worker groups."""
    return size if template.group else size.replacing(policy.requests)


def sweep(run: Pass, workload: Ref, kept: Iterable[Pod]) -> None:
    """Delete the workload's other floating pods. Those on a node are that node's business."""
    uids = {pod.uid for pod in kept}
    for pod in run.cluster.holders[workload]:
        floating = not pod.place or (pod.hold is not None and pod.hold.headroom)
        if floating and pod.uid not in uids and not pod.deleting:
            _add(run, workload, Delete(pod))


def _headroom_slots(group: str, count: int, taken: dict[str, list[Pod]]) -> list[str]:
    """When the count falls, the pods that have no room are the ones to go."""
    existing = [slot for slot in taken if slot.rpartition("/")[0] == group]
    existing.sort(key=lambda slot: not any(pod.node for pod in taken[slot]))
    fresh = [slot for index in range(count + len(existing)) if (slot := f"{group}/{index}") not in taken]
    return (existing + fresh)[:count]


def _follow(run: Pass, workload: Workload, template: Template, policy: Policy) -> tuple[Resources, Shape]:
    """The size and placement of the workload's next pod."""
    pods = [
        pod
        for pod in run.cluster.owned[workload.ref]
        if not pod.leaving and (not template.group or pod.labels.get(GROUP) == template.group)
    ]
    size = largest(pod.requests for pod in pods)
    if not pods or workload.rolling or template.group:
        size |= template.requests
    source = max(pods, key=age).placement if pods else template.placement
    placement = portable(source, workload.ref.namespace, run.cluster, run.settings)
    # The workload's pods preempt headroom, so it may share their aversions: it is of no use where they cannot go.
    aversions = tuple(term for term in template.placement.anti_affinity if term.topology_key == HOSTNAME)
    carried = seen_from(workload.ref.namespace, aversions)
    return headroom_size(size, template, policy), _shape(replace(placement, anti_affinity=carried), HEADROOM_CLASS)


def _headroom_status(ref: Ref, group: str, size: Resources, count: int, pods: list[Pod], refusal: str) -> Status:
    running = [pod for pod in pods if pod.node]
    lacking = count - len(running)
    if refusal:
        verdict = Verdict(State.REFUSED, refusal)
    elif lacking:
        verdict = Verdict(State.RESTORING, f"{lacking} of {count} headroom pods are waiting for room")
    else:
        verdict = Verdict(State.HELD)
    return Status(ref, group, *verdict[:2], share=size, held=total(running), headroom=(len(running), lacking))


def _homeless(run: Pass, reservation: Reservation) -> Verdict:
    pod = reservation.replacement
    if pod is None:
        gone = not any(not pod.terminal for pod in reservation.leaving)
        return (gone and absence(run, reservation)) or Verdict(State.HAND_OVER, "waiting for the replacement pod")
    if pod.unschedulable and run.timers.passed(DEBOUNCE, pod.uid, "homeless"):
        reason = f"no suitable node has {_without_slot(reservation.share).describe()} free for the owner"
        return Verdict(State.UNSCHEDULABLE, reason)
    return Verdict(State.HAND_OVER, "the replacement is waiting for the scheduler")


def _create(run: Pass, hold: Hold, size: Resources, shape: Shape, avoid: Iterable[str] = ()) -> str:
    """Plan the creation unless a cap forbids it. Returns why the pod is not to be expected, if it is not."""
    slot = (hold.workload, hold.slot)
    if refusal := run.budget.refusal(slot, size):
        run.budget.charge(run.key, slot, NOTHING)
        run.timers.recheck(RECHECK)
        return refusal
    run.budget.charge(run.key, slot, size)
    # The nodes to avoid stay out of the digest: they change with every pod that comes and goes.
    placement = replace(shape.placement, node_terms=both(shape.placement.node_terms, except_nodes(avoid)))
    create = run.create(hold, size, shape, claim=False)
    _add(run, hold.workload, replace(create, shape=replace(shape, placement=placement)), urgent=not hold.headroom)
    return run.cluster.refusals.get((hold.workload, Create), "")


def _current(run: Pass, pods: Iterable[Pod], size: Resources, shape: Shape) -> Pod | None:
    digest = run.digest(shape)

    def is_current(pod: Pod, made_as: str) -> bool:
        # Tolerations follow the taints of the whole cluster, and a pod that runs needs only those of its own node.
        if node := run.cluster.nodes.get(pod.node):
            welcome = not untolerated(lasting_taints(node, run.settings), shape.placement.tolerations)
            return made_as == digest or (welcome and made_as.rpartition(".")[0] == digest.rpartition(".")[0])
        return made_as == digest

    return next(
        (p for p in pods if p.hold and p.requests == size and not p.leaving and is_current(p, p.hold.shape)), None
    )


def _shape(placement: Placement, priority_class: str) -> Shape:
    return Shape(placement, priority_class, windows=placement.node_selector.get("kubernetes.io/os") == "windows")


def _without_slot(share: Resources) -> Resources:
    return share.replacing({"pods": 0}) or share


def _add(run: Pass, workload: Ref, action: Action, urgent: bool = False) -> None:
    run.plan.steps.append(Step(action, workload, urgent))
