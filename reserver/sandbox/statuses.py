"""The statuses that a modelled kubelet reports."""

from __future__ import annotations

import time

from reserver.sandbox.api import Manifest
from reserver.sandbox.pod import Pod

KUBELET_PREEMPTION = "Pod was preempted by Kubelet"
_READINESS = {
    "ready": ("True", "KubeletReady"),
    "not-ready": ("False", "KubeletNotReady"),
    "down": ("Unknown", "NodeStatusUnknown"),
}


def node_conditions(state: str) -> list[Manifest]:
    status, reason = _READINESS[state]
    now = _now()
    return [{"type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now}]


def running(pod: Pod) -> Manifest:
    started = pod.status.get("startTime") or _now()
    return {
        "phase": "Running",
        "startTime": started,
        "conditions": _conditions("True", "Initialized", "ContainersReady", "Ready"),
        "containerStatuses": _containers(pod, {"running": {"startedAt": started}}),
    }


def ended(pod: Pod, phase: str, reason: str, message: str) -> Manifest:
    status: Manifest = {"phase": phase, "conditions": _conditions("False", "ContainersReady", "Ready")}
    if reason:
        status |= {"reason": reason, "message": message}
    if reason == "Evicted":
        status["conditions"].append(_conditions("True", "DisruptionTarget")[0] | {"reason": "TerminationByKubelet"})
    if pod.phase == "Running":
        code, word = (0, "Completed") if phase == "Succeeded" else (137, "Error")
        terminated = {"exitCode": code, "reason": word, "finishedAt": _now()}
        status["containerStatuses"] = _containers(pod, {"terminated": terminated})
    return status


def rejected(reason: str, why: str) -> Manifest:
    """A rejected pod loses its conditions, PodScheduled among them."""
    message = f"Pod was rejected: {why}"
    return {"phase": "Failed", "reason": reason, "message": message, "startTime": _now(), "conditions": None}


def preempted(pod: Pod) -> Manifest:
    """Its containers exit cleanly, so the phase is Succeeded and only a condition tells it from completion."""
    status = ended(pod, "Succeeded", "", "")
    cause = {"reason": "TerminationByKubelet", "message": f"{KUBELET_PREEMPTION} to accommodate a critical pod."}
    status["conditions"].append(_conditions("True", "DisruptionTarget")[0] | cause)
    return status


def _conditions(status: str, *kinds: str) -> list[Manifest]:
    now = _now()
    return [{"type": kind, "status": status, "lastTransitionTime": now} for kind in kinds]


def _containers(pod: Pod, state: Manifest) -> list[Manifest]:
    shared = {"imageID": "", "restartCount": 0, "ready": "running" in state, "state": state}
    return [{"name": entry["name"], "image": entry["image"], **shared} for entry in pod.raw["spec"]["containers"]]


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
