"""Every pod in the cluster, kept current by one watch, with a record of harm done to users' pods."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

import msgspec

from reserver.kube.client import Client
from reserver.kube.errors import ApiError, KubeError
from reserver.sandbox.errors import SandboxError, WaitTimeout
from reserver.sandbox.pod import Pod
from reserver.sandbox.statuses import KUBELET_PREEMPTION

T = TypeVar("T")
Listener = Callable[[Pod, bool], None]
"""Called with each version of a pod, in the server's order, and whether the pod is now gone."""

_PATH = "/api/v1/pods"


@dataclass(frozen=True, slots=True)
class Harm:
    """A user's pod that was preempted, or rejected by a kubelet."""

    kind: Literal["preempted", "rejected"]
    pod: Pod
    detail: str


def harm_to(pod: Pod) -> Harm | None:
    if pod.role:
        return None
    disruption = pod.condition("DisruptionTarget")
    if disruption.get("reason") == "PreemptionByScheduler" or KUBELET_PREEMPTION in disruption.get("message", ""):
        return Harm("preempted", pod, disruption.get("message", ""))
    if pod.phase == "Failed":
        message = pod.status.get("message", "")
        if pod.reason == "Preempting":
            return Harm("preempted", pod, message)
        if pod.reason.startswith("OutOf") or message.startswith("Pod was rejected"):
            return Harm("rejected", pod, f"{pod.reason}: {message}")
    return None


class PodView:
    """Call `load`, then keep `follow` running. `check` raises if waiting has become pointless."""

    def __init__(self, client: Client, check: Callable[[], None] = lambda: None) -> None:
        self.listeners: list[Listener] = []
        self.harm: dict[str, Harm] = {}
        """By UID."""
        self.bind_seconds: dict[str, float] = {}
        """Created to bound, by UID. It outlasts the pod."""
        self._client = client
        self._check = check
        self._pods: dict[str, Pod] = {}
        self._version = ""
        self._changed = asyncio.Event()

    def get(self, uid: str) -> Pod | None:
        return self._pods.get(uid)

    def select(self, **fields: object) -> list[Pod]:
        """The pods whose attributes equal all of `fields`, as in `select(app="agent", running=True)`."""
        pods = list(self._pods.values())
        for name, value in fields.items():
            pods = [pod for pod in pods if getattr(pod, name) == value]
        return pods

    @overload
    async def until(
        self,
        predicate: Callable[[], Awaitable[T | None]],
        what: str,
        timeout: float = 30,
        about: Callable[[], Iterable[Pod]] | None = None,
    ) -> T: ...

    @overload
    async def until(
        self,
        predicate: Callable[[], T | None],
        what: str,
        timeout: float = 30,
        about: Callable[[], Iterable[Pod]] | None = None,
    ) -> T: ...

    async def until(
        self,
        predicate: Callable[[], Any],
        what: str,
        timeout: float = 30,
        about: Callable[[], Iterable[Pod]] | None = None,
    ) -> Any:
        """Return the predicate's first true value, or raise WaitTimeout with a description of the pods in `about`.

        A plain predicate is tried whenever pods change, and ten times a second. An async one is only polled.
        """
        deadline = time.monotonic() + timeout
        while True:
            self._check()
            changed, started = self._changed, time.monotonic()
            result: Any = predicate()
            if polled := inspect.isawaitable(result):
                result = await result
            if result:
                return result
            if (now := time.monotonic()) > deadline:
                pods = describe(about() if about else self.select())
                raise WaitTimeout(f"waited {timeout:g} s for {what}\n{pods}")
            # Resting in proportion keeps a predicate over many pods from starving the watch.
            await asyncio.sleep(0.1 if polled else 4 * (now - started))
            if not polled:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), 0.1)

    async def load(self) -> None:
        """List all pods, and report those that went unseen as gone before any others."""
        listed: list[Pod] = []
        token = ""
        while True:
            page = await self._client.json("GET", _PATH, params={"limit": "1000", "continue": token}, timeout=60)
            listed += map(Pod, page["items"])
            if not (token := page["metadata"].get("continue", "")):
                break
        for uid in self._pods.keys() - {pod.uid for pod in listed}:
            self._record(self._pods[uid], gone=True)
        for pod in sorted(listed, key=lambda pod: pod.uid not in self._pods):
            self._record(pod, gone=False)
        self._version = page["metadata"]["resourceVersion"]
        self._wake()

    async def follow(self) -> None:
        """Watch until cancelled, through outages and expired resource versions."""
        while True:
            try:
                if not self._version:
                    await self.load()
                await self._watch()
            except KubeError as error:
                if isinstance(error, ApiError) and error.expired:
                    self._version = ""
                await asyncio.sleep(0.2)

    async def _watch(self) -> None:
        params = {"watch": "1", "resourceVersion": self._version, "allowWatchBookmarks": "1", "timeoutSeconds": "300"}
        async for lines in self._client.stream(_PATH, params, idle=330):
            for line in lines:
                event = msgspec.json.decode(line)
                if event["type"] == "ERROR":
                    raise ApiError.from_reply(0, msgspec.json.encode(event["object"]))
                self._version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._record(Pod(event["object"]), gone=event["type"] == "DELETED")
            self._wake()

    def _record(self, pod: Pod, gone: bool) -> None:
        now = time.monotonic()
        before = self._pods.get(pod.uid)
        pod.seen_at, pod.bound_at = (before.seen_at, before.bound_at) if before else (now, None)
        if before and pod.node and not before.node:
            pod.bound_at = now
            self.bind_seconds[pod.uid] = now - pod.seen_at
        if gone:
            self._pods.pop(pod.uid, None)
        else:
            self._pods[pod.uid] = pod
        if harm := harm_to(pod):
            self.harm.setdefault(pod.uid, harm)
        for listener in self.listeners:
            listener(pod, gone)

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def stays(self, predicate: Callable[[], object], what: str, seconds: float) -> None:
        """Raise SandboxError unless the predicate is true now, and after every change to a pod for `seconds`."""
        broken: list[str] = []

        def look(*_: object) -> None:
            if not broken and not predicate():
                broken.append(describe(self.select()))

        deadline = time.monotonic() + seconds
        self.listeners.append(look)
        try:
            while not broken and time.monotonic() < deadline:
                self._check()
                look()
                await asyncio.sleep(0.05)
        finally:
            self.listeners.remove(look)
        if broken:
            raise SandboxError(f"expected for {seconds:g} s that {what}\n{broken[0]}")


def describe(pods: Iterable[Pod], limit: int = 60) -> str:
    """One line a pod. Users' pods that simply run are the first to be left out."""
    ranked = sorted(pods, key=lambda pod: (pod.running and not pod.role, pod.app == "backlog"))
    lines = [f"  {pod!r}" for pod in sorted(ranked[:limit], key=lambda pod: (pod.place, pod.namespace, pod.name))]
    if len(ranked) > limit:
        lines.append(f"  and {len(ranked) - limit} more")
    return "\n".join(lines) or "  no pods"
