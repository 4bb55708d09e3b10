"""Plays the controller's decisions forward on a copy of the cluster, to see where they end.

The planner decides. This stands in for the rest: workload controllers create missing owners, and the scheduler
binds whatever has room.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from reserver.model.actions import Create, Delete
from reserver.model.policy import Mode
from reserver.model.records import Pod, Ref, Workload
from reserver.model.resources import NOTHING, Resources
from reserver.model.status import State
from reserver.planning.board import Board, survey
from reserver.planning.filters import Filters
from reserver.planning.kinds.raycluster import NODE_TYPE
from reserver.planning.phases import phase_of
from reserver.planning.planner import Planner
from reserver.planning.reservation import Key, Plan

MOST_NEW_OWNERS = 1000
"""For one workload other than a DaemonSet."""
_MOST_PASSES = 8
"""Over one node or workload, for each protected workload. It bounds a cluster that would never settle."""


def forecast(planner: Planner, declared: Iterable[Workload], now: float) -> Board:
    """Lay `declared` over the planner's cluster, which is changed, and return the board once all has settled."""
    simulation = _Simulation(planner, now)
    workloads = sorted(declared, key=lambda workload: (workload.ref.kind != "DaemonSet", workload.ref))
    for workload in workloads:
        simulation.declare(workload)
    planner.start()
    simulation.start_daemons({workload.ref for workload in workloads})
    for workload in workloads:
        simulation.start_heads(workload)
    simulation.settle()
    return survey(planner, now)[0]


class _Simulation:
    def __init__(self, planner: Planner, now: float) -> None:
        self._planner, self._cluster, self._now = planner, planner.cluster, now
        usable = (node for node in self._cluster.nodes.values() if phase_of(node, planner.settings, now).usable)
        self._nodes = deque(sorted(usable, key=lambda node: (-self._free(node.name)["cpu"], node.name)))
        self._headroom: dict[str, Resources] = {}
        """Room in use that `Cluster.used` leaves out."""
        for pod in self._cluster.pods.values():
            self._count_headroom(pod, 1)

    def declare(self, workload: Workload) -> None:
        ref, template = workload.ref, workload.template
        if ref.kind != "Pod":
            live = self._cluster.workloads.get(ref)
            if live and live.template.requests == template.requests:
                self._planner.put(replace(workload, revision=live.revision, rolling=live.rolling))
            else:
                self._planner.put(replace(workload, revision="planned", rolling=True))
        elif pod := self._cluster.pod(ref):
            self._planner.put(replace(pod, workload=workload if workload.annotations else None))
        elif workload.annotations:
            self._schedule(replace(self._owner(workload, ref.name), controller=None, workload=workload))

    def start_daemons(self, refs: set[Ref]) -> None:
        demand = self._planner.demand
        for node in self._nodes:
            for wanted in demand.on(node, phase_of(node, self._planner.settings, self._now)):
                absent = wanted.owner is None and wanted.replacement is None and not wanted.leaving
                if absent and wanted.workload in refs and wanted.workload in demand.daemonsets:
                    pod = self._owner(demand.daemonsets[wanted.workload][0], f"{wanted.workload.name}/{node.name}")
                    if pod.requests.fits(self._free(node.name)):
                        self._put(replace(pod, node=node.name))

    def start_heads(self, workload: Workload) -> None:
        active = self._planner.demand.active(workload.ref)
        if active and active[1].mode is not Mode.OFF:
            for pod in self._absent_heads(active[0]):
                self._schedule(pod)

    def settle(self) -> None:
        """Each workload's nodes come right after it, so that the next one finds their room taken."""
        keys = self._planner.start()
        due = dict.fromkeys(reversed(keys))
        passes: Counter[Key] = Counter()
        while due:
            key, _ = due.popitem()
            passes[key] += 1
            if passes[key] > _MOST_PASSES * (1 + len(self._planner.demand.policies)):
                continue
            plan = self._planner.plan(key, self._now)
            changed = set(self._carry_out(plan))
            # Nodes are taken first, and a workload is sited again only when they are done.
            for other in sorted(changed | plan.also, key=lambda each: (not isinstance(each, Ref), each)):
                due.pop(other, None)
                due[other] = None

    def _carry_out(self, plan: Plan) -> Iterator[Key]:
        granted = {(each.workload, each.slot) for each in plan.statuses if each.state is State.RESTORING}
        for step in plan.steps:
            match step.action:
                case Delete(pod):
                    yield from self._remove(pod)
                case Create(hold=hold) as create if not hold.node or (hold.workload, hold.slot) in granted:
                    yield from self._create(create)

    def _create(self, create: Create) -> Iterator[Key]:
        hold, namespace = replace(create.hold, expires=False), self._planner.settings.namespace
        pod = Pod(
            create.name, namespace, create.name, requests=create.size, placement=create.shape.placement, hold=hold
        )
        if not hold.node:
            yield from self._schedule(pod)
            return
        for old in list(self._cluster.at[hold.node]):
            if old.hold and (old.hold.workload, old.hold.slot) == (hold.workload, hold.slot):
                yield from self._remove(old)
        yield from self._put(replace(pod, node=hold.node, ready=True))

    def _remove(self, pod: Pod) -> Iterable[Key]:
        if self._cluster.get(pod) is not pod:
            return ()
        self._count_headroom(pod, -1)
        return self._planner.remove(pod)

    def _schedule(self, pod: Pod) -> Iterable[Key]:
        """Put the pod on the next node in turn that has room, or leave it Unschedulable."""
        filters = Filters(self._cluster, pod)
        placed = replace(pod, unschedulable=True)
        for _ in range(len(self._nodes)):
            node = self._nodes[0]
            self._nodes.rotate(-1)
            in_the_way = self._headroom.get(node.name, NOTHING) if pod.hold else NOTHING
            if pod.requests.fits(self._free(node.name) - in_the_way) and not filters.obstacle(node):
                placed = replace(pod, node=node.name, ready=True)
                break
        return self._put(placed)

    def _put(self, pod: Pod) -> list[Key]:
        """Add a pod, and take away the headroom whose room it needs."""
        self._count_headroom(pod, 1)
        due = list(self._planner.put(pod))
        for other in list(self._cluster.at[pod.node]) if self._headroom.get(pod.node) else ():
            if other.hold and other.hold.headroom and not self._headroom[pod.node].fits(self._free(pod.node)):
                due += self._remove(other)
        return due

    def _absent_heads(self, workload: Workload) -> Iterator[Pod]:
        ref, replicas = workload.ref, workload.template.replicas
        present = [pod for pod in self._cluster.owned[ref] if not pod.terminal]
        if ref.kind == "StatefulSet":
            for ordinal in range(min(replicas, len(present) + MOST_NEW_OWNERS)):
                name = f"{ref.name}-{workload.first_ordinal + ordinal}"
                if (ref.namespace, name) not in self._cluster.pods:
                    claims = tuple(f"{template}-{name}" for template in workload.claim_templates)
                    yield replace(self._owner(workload, name), volume_claims=workload.template.volume_claims + claims)
        elif ref.kind == "Deployment":
            for index in range(min(replicas - len(present), MOST_NEW_OWNERS)):
                yield self._owner(workload, f"{ref.name}-new-{index}")
        elif ref.kind == "RayCluster" and replicas and not any(p.labels.get(NODE_TYPE) == "head" for p in present):
            pod = self._owner(workload, f"{ref.name}-head")
            yield replace(pod, labels={**pod.labels, NODE_TYPE: "head"})

    def _owner(self, workload: Workload, name: str) -> Pod:
        ref, template = workload.ref, workload.template
        return Pod(
            f"{ref}/{name}",
            ref.namespace,
            name,
            created=self._now,
            labels=template.labels,
            controller=ref,
            requests=template.requests,
            placement=template.placement,
            volume_claims=template.volume_claims,
            ready=True,
        )

    def _free(self, name: str) -> Resources:
        return self._cluster.nodes[name].allocatable - self._cluster.used.get(name, NOTHING)

    def _count_headroom(self, pod: Pod, sign: int) -> None:
        if pod.hold and pod.hold.headroom and pod.node and not pod.terminal:
            self._headroom[pod.node] = self._headroom.get(pod.node, NOTHING) + pod.requests * sign
