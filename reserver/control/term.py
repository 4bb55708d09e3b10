"""One term as leader: plan each due key, and start its writes."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable

from reserver.control.executor import Executor, describe
from reserver.control.pacing import Throttle
from reserver.control.queue import Lane, WorkQueue
from reserver.control.store import Store
from reserver.kube.client import Client
from reserver.kube.errors import KubeError
from reserver.kube.fence import Fence
from reserver.kube.owners import Owners
from reserver.kube.writer import Writer
from reserver.model.actions import Create, Step
from reserver.model.records import ClusterRecord, Node, Pod, Ref
from reserver.planning.reservation import Key
from reserver.report.metrics import Metrics
from reserver.report.reporter import Reporter

log = logging.getLogger(__name__)

_ROUTINE_PASSES, _ROUTINE_STEPS = 3, 5
"""How many passes make routine writes at once, and how many each makes."""
_URGENT_SLICE, _SLICE = 0.005, 0.0005
"""Seconds of planning between two looks at the sockets. A claim takes some twenty looks, and waits for each slice."""
_KEYS_A_SLICE = 500
_AFTER_A_FAULT = 10.0
_ANCHOR_RECHECK = 10.0
_WAKE_PAUSE = 0.5
_LAST_SLEEPY_SCHEDULER = (1, 32)


class Term:
    def __init__(self, client: Client, store: Store, metrics: Metrics, leading: Callable[[], bool]) -> None:
        self._client, self._store, self._metrics, self._leading = client, store, metrics, leading
        self._planner = store.planner
        self._settings = settings = store.planner.settings
        self._owners = Owners(client, settings, leading)
        self._writer = Writer(client, settings, self._owners, leading)
        self._reporter = Reporter(self._planner, metrics)
        self._executor = Executor(self._writer, store, self._reporter, metrics)
        self._queue: WorkQueue[Key] = WorkQueue()
        self._throttle = Throttle(settings.write_rate)
        self._routine_passes = 0
        self._writing: dict[Key, set[Ref | None]] = {}
        """For each key that is held, the workloads that its writes are for."""
        self._epoch = client.server_time() - time.monotonic()
        self._intended: dict[Key, list[dict[str, object]]] = {}

    async def run(self, after_a_crash: bool = False) -> None:
        """Runs until it is cancelled, which also cancels every write in flight."""
        try:
            await self._store.until(lambda: not self._store.pods.listing, None)
            self._store.listener = self._changed
            self._metrics.queue_depths = self._queue.depths
            await self._start(after_a_crash)
            async with asyncio.TaskGroup() as self._tasks:
                self._tasks.create_task(self._dispatch(), name="dispatch")
                self._tasks.create_task(self._tick(), name="tick")
                if not self._settings.dry_run:
                    self._tasks.create_task(
                        self._reporter.events.run(Fence(self._client, self._leading)), name="events"
                    )
                    self._tasks.create_task(self._extend_claims(), name="claim expiry")
                    self._tasks.create_task(self._publish(), name="bulletin")
                    self._tasks.create_task(self._wake_scheduler(), name="scheduler wake-up")
        finally:
            self._store.listener = None
            self._metrics.queue_depths = dict
            self._queue.close()
            self._reporter.close()
            self._planner.stop()

    async def _start(self, after_a_crash: bool) -> None:
        """Whatever the last leader left half done comes first."""
        cluster = self._planner.cluster
        cluster.binding.clear()
        waiting = bool(cluster.backlog.groups)
        for count, key in enumerate(self._planner.start()):
            if count % _KEYS_A_SLICE == 0:
                await asyncio.sleep(0)
            changing = [] if isinstance(key, Ref) else [pod for pod in cluster.at[key] if not pod.node or pod.deleting]
            waiting |= any(pod.unschedulable for pod in changing)
            self._queue.add(key, Lane.URGENT if changing or isinstance(key, Ref) else Lane.SCAN)
        if after_a_crash and waiting:
            self._executor.wake_wanted.set()  # Claims may have gone since, with nobody to tell the scheduler.

    def _changed(self, record: ClusterRecord, gone: bool, due: Iterable[Key]) -> None:
        specific = isinstance(record, Pod | Node)
        alarming = isinstance(record, Pod) and record.hold is None and (gone or record.leaving)
        for key in due:
            self._queue.add(key, Lane.URGENT if specific or isinstance(key, Ref) else Lane.SCAN, even_if_held=alarming)
        if isinstance(record, Pod):
            self._reporter.pod_changed(record, gone)

    async def _dispatch(self) -> None:
        rested_at = time.monotonic()
        while True:
            key, lane = await self._queue.get(self._routine_wait)
            await self._store.until(lambda: not self._store.pods.listing, None)
            began = time.monotonic()
            try:
                self._pass(key, lane, self._epoch + began)
            except Exception:  # One key's fault must not stop the others' hand-overs.
                log.exception("a pass failed", extra={"key": key})
                self._queue.add_after(key, _AFTER_A_FAULT)
            self._metrics.plan_seconds.observe(time.monotonic() - began)
            if time.monotonic() - rested_at > (_URGENT_SLICE if lane is Lane.URGENT else _SLICE):
                await asyncio.sleep(0)
                rested_at = time.monotonic()

    def _pass(self, key: Key, lane: Lane, now: float) -> None:
        plan = self._planner.plan(key, now)
        self._reporter.planned(key, plan)
        for other in plan.also:
            self._queue.add(other, Lane.URGENT, even_if_held=True)
        due = plan.steps if self._settings.dry_run else self._executor.vet(plan.steps)
        waits = [self._executor.wait(key, step) for step in due]
        again_in = min([plan.again_in, *filter(None, waits)])
        self._queue.add_after(key, again_in if again_in < math.inf else None)
        ready = [step for step, wait in zip(due, waits, strict=True) if not wait]
        if self._settings.dry_run:
            self._log_intent(key, ready)
            return

        if (busy := self._writing.get(key)) is not None:
            # The view lacks the writes that are under way, but another owner's first claim cannot wait for them.
            self._begin(key, [step for step in ready if _is_urgent_claim(step) and step.workload not in busy])
            return
        steps = [step for step in ready if step.urgent]
        routine = [step for step in ready if not step.urgent][:_ROUTINE_STEPS]
        its_turn = lane is Lane.ROUTINE or (self._queue.is_next(key, Lane.ROUTINE) and self._routine_wait() == 0)
        if not routine:
            self._queue.discard(key, Lane.ROUTINE)
        elif not its_turn:
            self._queue.add(key, Lane.ROUTINE)
        elif not steps:
            self._throttle.spend(sum(1 + (isinstance(each.action, Create) and each.action.claim) for each in routine))
            self._routine_passes += 1
            steps = routine
        self._begin(key, steps)

    def _begin(self, key: Key, steps: list[Step]) -> None:
        if steps:
            self._queue.hold(key)
            self._writing.setdefault(key, set()).update(step.workload for step in steps)
            self._executor.begin(steps)
            self._tasks.create_task(self._write(key, steps), name=f"writes for {key}")

    async def _write(self, key: Key, steps: list[Step]) -> None:
        try:
            await self._executor.run(key, steps)
        finally:
            self._routine_passes -= not steps[0].urgent
            self._writing[key] -= {step.workload for step in steps}
            if not self._writing[key]:
                del self._writing[key]
            self._queue.release(key)

    def _routine_wait(self) -> float | None:
        return self._throttle.wait() if self._routine_passes < _ROUTINE_PASSES else None

    def _log_intent(self, key: Key, steps: list[Step]) -> None:
        intents = [describe(step) for step in steps]
        before = self._intended.pop(key, [])
        if intents:
            self._intended[key] = intents
        for intent in intents:
            if intent not in before:
                log.info("would write", extra=intent)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._reporter.tick()
            self._executor.tick()

    async def _extend_claims(self) -> None:
        expiry = self._settings.claim_expiry
        while True:
            pause = min(expiry / 4, 10)
            # A leader that has lost sight of the pods can finish no hand-over, so its claims must expire too.
            if self._leading() and self._store.age < max(expiry, 30):
                try:
                    await self._owners.extend()
                except KubeError as error:
                    log.warning("cannot extend the claims", extra={"error": error})
                    pause = min(pause, 1)
            await asyncio.sleep(pause)

    async def _publish(self) -> None:
        published, checked_at = None, 0.0
        while True:
            bulletin = self._reporter.bulletin()
            if self._leading() and (bulletin != published or time.monotonic() - checked_at > _ANCHOR_RECHECK):
                try:
                    await self._owners.publish(bulletin)
                    published, checked_at = bulletin, time.monotonic()
                except KubeError as error:
                    log.warning("cannot publish the bulletin", extra={"error": error})
            await asyncio.sleep(1)

    async def _wake_scheduler(self) -> None:
        wanted = self._executor.wake_wanted
        while True:
            await wanted.wait()
            wanted.clear()
            try:
                # Asked each time, since clusters are upgraded.
                if await self._client.version() <= _LAST_SLEEPY_SCHEDULER:
                    await self._writer.wake_scheduler()
                    self._metrics.writes.labels("wake", "ok").inc()
            except KubeError as error:
                self._metrics.writes.labels("wake", "error" if error.transient else "refused").inc()
                log.warning("cannot wake the scheduler", extra={"error": error})
                if error.transient:
                    wanted.set()
            await asyncio.sleep(_WAKE_PAUSE)


def _is_urgent_claim(step: Step) -> bool:
    return step.urgent and isinstance(step.action, Create) and step.action.claim
