"""The planner that `run`, `status` and `plan` share: records go in, and each key gets a plan."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from reserver.model.actions import Delete, Step
from reserver.model.policy import Mode
from reserver.model.records import ClusterRecord, Namespace, Node, Pod, Ref, SavedPod, VolumeClaim, Workload
from reserver.model.settings import Settings
from reserver.model.status import Notice, State, Status
from reserver.planning.budget import Budget
from reserver.planning.cluster import Cluster
from reserver.planning.demand import Demand
from reserver.planning.floating import plan_floating, plan_headroom, sweep
from reserver.planning.kinds import HEADS
from reserver.planning.node import plan_node
from reserver.planning.phases import Phase, phase_of
from reserver.planning.reservation import Key, Pass, Plan
from reserver.planning.revival import plan_revival
from reserver.planning.timers import Timers

LINGER = 60.0
"""Seconds for which a bare Pod that is not revived keeps its room, for whoever creates it again."""
_SEARCH_AGAIN = 5.0
_SITE_AGAIN = 60.0
_UNKNOWN_NODE = 1.0
"""Seconds for the node watch to catch up with the pod watch."""


class Planner:
    """Feed it with `put` and `remove`. Once it has seen the whole cluster, call `start`, then `plan` each due key."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cluster = Cluster()
        self.started = False
        self._reset()

    def start(self) -> list[Key]:
        """Derive everything afresh from the records. Returns every key, workloads first."""
        cluster = self.cluster
        self._reset()
        self.started = True
        bare = (pod.ref for pod in cluster.pods.values() if pod.workload)
        refs = sorted({*cluster.workloads, *cluster.saved, *cluster.departed, *cluster.holders.groups, *bare})
        due = [ref for ref in refs if self.demand.read(ref) or ref in cluster.holders.groups or ref.kind == "Pod"]
        self.demand.stale.update(due)
        for group in cluster.holders.groups.values() if self._budget.capped else ():
            for pod in group.values():
                if pod.hold and not pod.leaving:
                    key = pod.hold.workload if pod.hold.headroom else pod.place or pod.hold.workload
                    self._budget.charge(key, (pod.hold.workload, pod.hold.slot), pod.requests)
        return [*due, *sorted({*cluster.nodes, *cluster.at.groups})]

    def stop(self) -> None:
        """Go back to keeping records alone, as a follower does."""
        self.started = False
        self._reset()

    def put(self, record: ClusterRecord) -> Iterable[Key]:
        """Take in an object's latest state. Returns the keys that it makes due."""
        old = self.cluster.put(record)
        return self._affected(old, record) if self.started else ()

    def remove(self, record: ClusterRecord) -> Iterable[Key]:
        old = self.cluster.remove(record)
        if self.started:
            return self._affected(old, None)
        if isinstance(record, Pod):
            # A follower remembers a bare Pod for as long as the leader has anything stored for it.
            cluster, ref = self.cluster, record.hold.workload if record.hold else record.ref
            if not (ref in cluster.saved or cluster.holders[ref] or cluster.pod(ref)):
                cluster.forget(ref)
        return ()

    def plan(self, key: Key, now: float) -> Plan:
        """`now` is the API server's time in seconds, and must never go back."""
        timers = Timers(now, self._timers.pop(key, None))
        run = Pass(key, self.cluster, self.settings, timers, self._budget)
        if isinstance(key, Ref):
            self._plan_workload(run, key)
        else:
            self._plan_node(run, key)
        if timers.running:
            self._timers[key] = timers.running
        run.plan.again_in = timers.again_in
        run.plan.also.discard(key)
        return run.plan

    def _reset(self) -> None:
        self.demand = Demand(self.cluster, self.settings)
        self._budget = Budget(self.settings)
        self._timers: dict[Key, dict[Hashable, float]] = {}
        self._restless: set[str] = set()
        """Nodes on which any pod's coming or going matters."""
        self.cluster.refusals.clear()

    def _plan_node(self, run: Pass, name: str) -> None:
        now, node = run.timers.now, self.cluster.nodes.get(name)
        if self.demand.stale:
            for ref in sorted(self.demand.heads_on(name) & self.demand.stale):
                run.plan.also |= self.demand.site(ref, now)
        if node is None:
            self._budget.retain(name, set())
            stranded = [pod for pod in self.cluster.at[name] if pod.hold and not pod.deleting]
            if stranded and run.timers.passed(_UNKNOWN_NODE, "unknown"):
                run.plan.steps += (Step(Delete(pod), pod.hold.workload) for pod in stranded if pod.hold)
        else:
            phase = phase_of(node, self.settings, now)
            if phase is Phase.JOINING and run.timers.passed(self.settings.join_timeout, node.uid, "joining"):
                phase = Phase.DOWN
            plan_node(run, node, phase, self.demand.on(node, phase))
        calm = not run.plan.steps and all(status.state in (State.HELD, State.WATCHING) for status in run.plan.statuses)
        (self._restless.discard if calm else self._restless.add)(name)

    def _plan_workload(self, run: Pass, ref: Ref) -> None:
        demand, plan = self.demand, run.plan
        workload, policy = demand.active(ref) or (None, None)
        if asked := demand.policies.get(ref):
            plan.notices += (Notice(ref, "InvalidAnnotation", problem) for problem in asked.problems)
            if workload is None and (asked.mode is not Mode.OFF or asked.headroom.amount or asked.revive):
                plan.statuses.append(Status(ref, "", State.REFUSED, demand.refusal(ref)))
        if ref.kind == "Pod":
            plan.notices += filter(None, [demand.misplaced(ref)] if self.cluster.pod(ref) else [])
            self._plan_bare_pod(run, ref)
            workload, policy = demand.active(ref) or (None, None)

        plan.also |= demand.site(ref, run.timers.now)
        kept = [pod for siting in demand.sitings.get(ref, ()) for pod in plan_floating(run, siting)]
        if workload and policy and policy.headroom.amount:
            kept += plan_headroom(run, workload, policy)
            run.timers.recheck(_SITE_AGAIN)  # Its tolerations follow the taints of nodes that it is not on.
        sweep(run, ref, kept)
        created = (getattr(step.action, "hold", None) for step in plan.steps)
        self._budget.retain(ref, {(ref, hold.slot) for hold in (*created, *(pod.hold for pod in kept)) if hold})
        if ref in demand.sitings:
            run.timers.recheck(_SEARCH_AGAIN if ref in demand.searching else _SITE_AGAIN)
        if ref not in demand.policies:
            for refusal in [key for key in self.cluster.refusals if key[0] == ref]:
                del self.cluster.refusals[refusal]

    def _plan_bare_pod(self, run: Pass, ref: Ref) -> None:
        cluster, demand = self.cluster, self.demand
        workload, policy = demand.active(ref) or (None, None)
        revived = plan_revival(run, ref, workload, policy)
        pod, namespace = cluster.pod(ref), cluster.namespaces.get(ref.namespace)
        over = False
        if not revived and (pod is None or (pod.terminal and not pod.deleting)):
            closing = namespace is None or namespace.deleting
            holds = ref in demand.sitings or bool(cluster.holders[ref])
            over = closing or not holds or run.timers.passed(LINGER, "gone")
        (demand.lapsed.add if over else demand.lapsed.discard)(ref)
        if over and pod is None and ref not in cluster.saved:
            cluster.forget(ref)
            demand.lapsed.discard(ref)
            demand.read(ref)

    def _affected(self, old: ClusterRecord | None, new: ClusterRecord | None) -> Iterable[Key]:
        record, demand = new or old, self.demand
        if isinstance(record, Pod):
            assert isinstance(old, Pod | None) and isinstance(new, Pod | None)
            return self._affected_by_pod(old, new)
        if old == new:
            return ()
        match record:
            case Node():
                return [*self._stale(demand.heads_on(record.name) | demand.searching), record.name]
            case Workload() | SavedPod():
                protected = demand.daemonsets.get(record.ref)
                if not demand.read(record.ref) and isinstance(record, Workload):
                    return ()
                everywhere = self.cluster.nodes if protected != demand.daemonsets.get(record.ref) else ()
                return [*self._stale({record.ref}), *everywhere]
            case VolumeClaim():
                return self._stale({ref for ref in demand.sitings if ref.namespace == record.namespace})
            case Namespace():
                return self._stale(
                    {ref for ref in demand.policies if ref.kind == "Pod" and ref.namespace == record.name}
                )
        return [*self._stale(set(demand.searching)), *self._restless] if old is None else ()

    def _affected_by_pod(self, old: Pod | None, new: Pod | None) -> Iterable[Key]:
        if old and new and new.hold is None and _essence(old) == _essence(new):
            return ()
        demand = self.demand
        due: list[Key] = []
        for pod in (old, new):
            if pod is None:
                continue
            ref = pod.hold.workload if pod.hold else pod.controller
            place = pod.place
            if place and (pod.hold or ref in demand.daemonsets or place in self._restless):
                due.append(place)
            if ref is not None and (ref.kind in HEADS or pod.hold) and (pod.hold or ref in demand.policies):
                due += self._stale({ref}) if ref.kind != "DaemonSet" or not place else ()
            if pod.workload or (self.cluster.saved and pod.ref in self.cluster.saved):
                demand.read(pod.ref)
                due += self._stale({pod.ref})
        return due

    def _stale(self, refs: set[Ref]) -> list[Key]:
        self.demand.stale |= refs
        return [*sorted(refs)]


def _essence(pod: Pod) -> tuple[object, ...]:
    """What planning reads of a user's pod. Most updates change none of it."""
    flags = (pod.deleting, pod.terminal, pod.unschedulable, pod.ready)
    return (
        pod.uid,
        pod.node,
        pod.nominated,
        flags,
        pod.requests,
        pod.labels,
        pod.controller,
        pod.placement,
        pod.workload,
    )
