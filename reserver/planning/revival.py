"""Creates a bare Pod again after it was deleted, evicted or lost with its node."""

from __future__ import annotations

from reserver.model.actions import Action, Clear, Forget, Revive, Save, Step
from reserver.model.policy import PREFIX, Policy
from reserver.model.records import Pod, Ref, SavedPod, Workload
from reserver.model.status import Notice
from reserver.model.text import clip
from reserver.planning.phases import OUT_OF_SERVICE
from reserver.planning.reservation import Pass

_KILL_TIME = 8.0
"""Seconds beyond a pod's grace period for a kubelet to have killed its containers. It allows them two in any case."""


def plan_revival(run: Pass, ref: Ref, workload: Workload | None, policy: Policy | None) -> bool:
    """Returns whether the pod is to be revived when it goes."""
    cluster = run.cluster
    saved, pod = cluster.saved.get(ref), cluster.pod(ref)
    if saved and saved.workload is None:
        _notice(run, ref, "Refused", "its saved spec is in a format that this release cannot read")
        return False
    namespace = cluster.namespaces.get(ref.namespace)
    if workload is None or policy is None or not policy.revive or not _is_allowed(run, workload):
        wanted = False
    else:
        same_namespace = pod is not None or saved is None or (namespace and namespace.uid == saved.namespace_uid)
        wanted = bool(namespace and not namespace.deleting and same_namespace) and not cluster.has_completed(workload)
    if not wanted or workload is None or namespace is None:
        if saved:
            _add(run, ref, Forget(saved))
        return False

    last = pod or cluster.departed.get(ref)
    if last and not _is_saved(saved, workload, last):
        _add(run, ref, Save(workload, last.node, namespace.uid, saved))
    elif pod is None:
        if saved and _has_stopped(run, saved, workload, last):
            _add(run, ref, Revive(workload, disrupted=last is not None and last.disrupted))
    elif pod.terminal and not pod.deleting:
        _add(run, ref, Clear(pod))
    for kind in (Save, Clear, Revive):
        if refusal := cluster.refusals.get((ref, kind)):
            _notice(run, ref, "Refused", f"it cannot be revived: {clip(refusal, 400)}")
    return True


def _is_allowed(run: Pass, workload: Workload) -> bool:
    ref = workload.ref
    if ref.namespace not in run.settings.revive_in:
        _notice(run, ref, "Refused", f"{PREFIX}revive needs reserver to run with --revive-in {ref.namespace}")
    elif workload.owned:
        _notice(run, ref, "Refused", f"{PREFIX}revive is for pods without an owner, and this one has one")
    else:
        return True
    return False


def _is_saved(saved: SavedPod | None, workload: Workload, pod: Pod) -> bool:
    if saved is None or saved.workload is None:
        return False
    return (saved.workload.uid, saved.workload.manifest, saved.node) == (workload.uid, workload.manifest, pod.node)


def _has_stopped(run: Pass, saved: SavedPod, workload: Workload, last: Pod | None) -> bool:
    """Whether the old copy's containers are known to be gone, which the end of its object does not show."""
    node = run.cluster.nodes.get(saved.node)
    if (last and last.terminal) or not saved.node:
        return True
    grace = run.cluster.stopping.get(saved.ref, workload.grace) if node else 0
    waited = run.timers.passed(grace + _KILL_TIME, saved.uid, saved.version, "gone")
    if node and not node.ready and not any(taint.key == OUT_OF_SERVICE for taint in node.taints):
        reason = (
            f"it may still be running on {node.name}, which is not Ready: delete that node or taint it {OUT_OF_SERVICE}"
        )
        _notice(run, saved.ref, "Blocked", reason)
        run.timers.recheck(_KILL_TIME)
        return False
    return waited


def _notice(run: Pass, ref: Ref, reason: str, message: str) -> None:
    run.plan.notices.append(Notice(ref, reason, message))


def _add(run: Pass, ref: Ref, action: Action) -> None:
    run.plan.steps.append(Step(action, ref, urgent=True))
