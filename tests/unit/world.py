"""A small model of Kubernetes around the real planner, on virtual time.

Its scheduler is as unkind as the real one can be: it runs after every single write, and among equal priorities it
takes the backlog first. The planner sees the world only through queues that a test may hold back.
"""

import itertools
from collections import Counter, deque
from functools import lru_cache

from msgspec.structs import replace

from reserver.model import actions
from reserver.model.records import HOSTNAME, Namespace, Node, Placement, Pod, Ref, Template, Workload
from reserver.model.resources import Resources
from reserver.model.selectors import Taint, Toleration, only_node, untolerated
from reserver.model.settings import Settings
from reserver.planning.board import Board
from reserver.planning.planner import Planner

OWN = "reserver-system"
NOT_READY = Taint("node.kubernetes.io/not-ready", "NoSchedule")
CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
REVISION_LABELS = ("pod-template-generation", "controller-revision-hash", "pod-template-hash")


@lru_cache
def size(cpu):
    return Resources({"cpu": cpu * 1000, "pods": 1})


def deletions_first(steps):
    """The steps of a plan may land in any order, and this is the least kind."""
    return sorted(steps, key=lambda step: not isinstance(step.action, actions.Delete))


class World:
    def __init__(self, **settings):
        self.settings = Settings(**{"gather_timeout": 3, "gather_retry": 10**6, "claim_patience": 20, **settings})
        self.now = 10_000.0
        self.pods, self.nodes, self.workloads, self.priorities = {}, {}, {}, {}
        self.backlog = False
        """Whether one more 1-CPU pod is always waiting."""
        self.writes = []
        self._ids = itertools.count()
        self._waiting = Pod("waiting", "batch", "waiting", requests=size(1), unschedulable=True)
        self.new_leader()

    # What users do

    def add_node(self, name, cpu, ready=True, **fields):
        room = Resources({"cpu": cpu * 1000, "pods": 110})
        fields = {"labels": {HOSTNAME: name}, "taints": () if ready else (NOT_READY,), **fields}
        self.set_node(Node(f"node-{next(self._ids)}", name, self.now, allocatable=room, ready=ready, **fields))

    def set_node(self, node, **changes):
        self.nodes[node.name] = self._emit(replace(node, **changes))

    def remove_node(self, name):
        self._emit(self.nodes.pop(name), gone=True)
        for pod in self.select(place=name):
            self.remove(pod)

    def add_workload(self, kind, name, cpu, reserve, replicas=1, priority=0, **annotations):
        ref = Ref(kind, "apps", name)
        self.priorities[ref] = priority
        annotations = {f"reserver.dev/{key}": value for key, value in {"reserve": reserve, **annotations}.items()}
        self.set_workload(Workload(ref, name, annotations, Template(size(cpu), replicas=replicas), revision="0"))
        return ref

    def set_workload(self, workload, **changes):
        self.workloads[workload.ref] = self._emit(replace(workload, **changes))

    def set_template(self, ref, **changes):
        self.set_workload(self.workloads[ref], template=replace(self.workloads[ref].template, **changes))

    def annotate(self, ref, **annotations):
        changed = {f"reserver.dev/{key}": value for key, value in annotations.items()}
        self.set_workload(self.workloads[ref], annotations=self.workloads[ref].annotations | changed)

    def add_bare_pod(self, name, cpu, reserve, **fields):
        pod = self.add_pod("apps", name, requests=size(cpu), **fields)
        return self.put(
            pod, workload=Workload(pod.ref, pod.uid, {"reserver.dev/reserve": reserve}, Template(size(cpu)))
        )

    def taint(self, name, *taints, **changes):
        self.set_node(self.nodes[name], taints=taints, **changes)
        self.schedule()

    def fill(self):
        """Come to rest, and then let the backlog take whatever is free."""
        self.run_controllers()
        self.settle(quiet=2)
        self.start_backlog()
        self.settle(quiet=2)

    def start_backlog(self):
        self.backlog = True
        self._emit(self._waiting)

    def add_pod(self, namespace, name, **fields):
        return self.put(Pod(f"pod-{next(self._ids)}", namespace, name, created=self.now, **fields))

    def put(self, pod, **changes):
        pod = self.pods[pod.namespace, pod.name] = replace(pod, version=str(next(self._ids)), **changes)
        return self._emit(pod)

    def remove(self, pod):
        self._emit(self.pods.pop((pod.namespace, pod.name)), gone=True)

    def delete(self, pod):
        self.put(pod, deleting=True) if pod.node and not pod.hold else self.remove(pod)

    def select(self, **fields):
        return [pod for pod in self.pods.values() if all(getattr(pod, k) == v for k, v in fields.items())]

    def holders(self, ref=None, **fields):
        return [pod for pod in self.select(**fields) if pod.hold and ref in (None, pod.hold.workload)]

    def free(self, name):
        return self.nodes[name].allocatable - Resources.total(
            p.requests for p in self.select(node=name, terminal=False)
        )

    # What Kubernetes does

    def stop_pods(self):
        """Kubelets finish with terminating pods: one step to turn terminal, and one more to go."""
        for pod in self.select(deleting=True):
            self.remove(pod) if pod.terminal else self.put(pod, terminal=True, ready=False)
            self.schedule()

    def run_controllers(self):
        for workload in list(self.workloads.values()):
            getattr(self, f"_sync_{workload.ref.kind.lower()}")(workload, self.select(controller=workload.ref))
        self.schedule()

    def schedule(self):
        waiting = [pod for pod in self.pods.values() if pod.waiting and not pod.placement.gated]
        for pod in waiting:
            if pod.priority > 0:
                self._try(pod)
        for name in self.nodes if self.backlog else ():
            while self._fits(self._waiting, name):
                self.add_pod("batch", f"task-{next(self._ids)}", requests=size(1), node=name)
        for pod in waiting:
            if pod.priority <= 0:
                self._try(pod)

    def _try(self, pod):
        for name in sorted(self.nodes, key=lambda name: name != pod.nominated):
            if self._fits(pod, name):
                self._bind(pod, name)
                return
        # Only a pod that may preempt loses its nomination by failing.
        nominated = pod.nominated if pod.hold else ""
        if not pod.unschedulable or nominated != pod.nominated:
            self.put(pod, unschedulable=True, nominated=nominated)

    def _fits(self, pod, name):
        node = self.nodes[name]
        if not pod.placement.selects(node) or untolerated(node.taints, pod.placement.tolerations):
            return False
        room = node.allocatable["cpu"]
        for other in self.pods.values():
            nominee = other.nominated == name and other.priority >= pod.priority and other.uid != pod.uid
            if nominee or (other.node == name and not other.terminal):
                room -= other.requests["cpu"]
        return pod.requests["cpu"] <= room

    def _bind(self, pod, name):
        self.put(pod, node=name, nominated="", unschedulable=False, ready=True)

    def _spawn(self, workload, name=None, **fields):
        labels = dict.fromkeys(REVISION_LABELS, workload.revision)
        name = name or f"{workload.ref.name}-{next(self._ids)}"
        fields = {"placement": workload.template.placement, "volume_claims": workload.template.volume_claims, **fields}
        requests, priority = workload.template.requests, self.priorities[workload.ref]
        self.add_pod(
            "apps", name, controller=workload.ref, labels=labels, requests=requests, priority=priority, **fields
        )

    def _outdated(self, workload, pods):
        return [pod for pod in pods if pod.labels[REVISION_LABELS[0]] != workload.revision and not pod.deleting]

    def _sync_daemonset(self, workload, pods):
        for node in self.nodes.values():
            here = [pod for pod in pods if pod.place == node.name and not pod.terminal]
            if node.ready and not here:
                placement = Placement(node_terms=only_node(node.name), tolerations=(Toleration(CORDON.key, "Exists"),))
                self._spawn(workload, pinned=node.name, placement=placement)
        for pod in self._outdated(workload, pods):
            self.delete(pod)

    def _sync_statefulset(self, workload, pods):
        names = {f"{workload.ref.name}-{index}" for index in range(workload.template.replicas)}
        for name in sorted(names - {pod.name for pod in pods}):
            self._spawn(workload, name)
        if not any(pod.deleting for pod in pods):
            for pod in self._outdated(workload, pods)[:1]:
                self.delete(pod)

    def _sync_deployment(self, workload, pods):
        """Rolls without a surge."""
        alive = [pod for pod in pods if not pod.deleting]
        for _ in range(workload.template.replicas - len(alive)):
            self._spawn(workload)
        if len(alive) == len(pods):
            for pod in self._outdated(workload, pods)[:1]:
                self.delete(pod)

    # What reserver does

    def new_leader(self):
        """A replica takes over with a current view and no memory."""
        self.planner, self.board = Planner(self.settings), Board()
        self.queues = {Pod: deque(), Node: deque(), Workload: deque()}
        waiting = [self._waiting] if self.backlog else []
        for record in (
            Namespace("apps"),
            *self.pods.values(),
            *self.nodes.values(),
            *self.workloads.values(),
            *waiting,
        ):
            self.planner.put(record)
        self.due = dict.fromkeys(self.planner.start(), self.now)

    def deliver(self, kind=None, count=None):
        for queue in self.queues.values() if kind is None else [self.queues[kind]]:
            for _ in range(min(len(queue), len(queue) if count is None else count)):
                record, gone = queue.popleft()
                for key in (self.planner.remove if gone else self.planner.put)(record):
                    self.due[key] = self.now

    def reconcile(self, fault=lambda: "", order=deletions_first):
        """One pass over each due key. `fault` says of each write: fine, `dropped`, or applied with its reply `lost`."""
        for key in [key for key, moment in self.due.items() if moment <= self.now]:
            del self.due[key]
            plan = self.planner.plan(key, self.now)
            self.board.post(key, plan)
            self.due[key] = self.now + (0.05 if plan.steps else plan.again_in)
            self.due.update(dict.fromkeys(plan.also, self.now))
            for step in order(plan.steps):
                if isinstance(step.action, actions.Bind):
                    self.planner.cluster.binding[step.action.pod.uid] = step.action.pod, step.action.node
                if (outcome := fault()) != "dropped":
                    self._apply(step.action, outcome == "lost")
                    self.schedule()

    def catch_up(self, rounds=3):
        for _ in range(rounds):
            self.deliver()
            self.reconcile()
            self.now += 0.06

    def settle(self, quiet=25.0):
        """Run everything without faults until nothing but heartbeats has happened for `quiet` seconds."""
        calm_since, deadline = self.now, self.now + 300
        while self.now - calm_since < quiet:
            assert self.now < deadline, "it does not converge"
            before = self._shape()
            self.catch_up(2)
            self.stop_pods_in_time()
            self.run_controllers()
            if self._shape() != before:
                calm_since = self.now
            elif not any(self.queues.values()):
                self.now = max(self.now, min(*self.due.values(), calm_since + quiet, deadline))

    def run_for(self, seconds):
        """Only reserver and the scheduler run."""
        end = self.now + seconds
        while self.now < end:
            self.catch_up(2)
            if not any(self.queues.values()):
                self.now = max(self.now, min(*self.due.values(), end))

    def stop_pods_in_time(self):
        """A real pod takes long enough to stop for a controller that is running to react."""
        if self.select(deleting=True):
            self.catch_up(5)
            self.stop_pods()

    def states(self, ref):
        return Counter(str(status.state) for status in self.board.statuses(ref))

    def describe(self):
        lines = [
            f"{now:.2f} {type(a).__name__} "
            + (
                f"{a.name} {a.hold.node} {a.size}"
                if hasattr(a, "hold") and hasattr(a, "name")
                else f"{a.pod.name} {a.pod.place}"
            )
            for now, a in self.writes
            if not isinstance(a, actions.Heartbeat | actions.LiftTaint)
        ]
        pods = sorted((pod for pod in self.pods.values() if pod.namespace != "batch"), key=lambda pod: pod.place)
        return "\n".join(
            [
                *lines[-25:],
                *(f"{name}: {self.free(name)['cpu']}m free" for name in self.nodes),
                *(
                    f"{p.name} {p.requests['cpu']}m on={p.node} nominated={p.nominated} "
                    f"gated={p.placement.gated} leaving={p.leaving}"
                    for p in pods
                ),
                *(f"{each.workload.name} {each.slot} {each.state} {each.reason}" for each in self.board.statuses()),
            ]
        )

    def _shape(self):
        return [
            (pod.uid, pod.node, pod.nominated, pod.placement.gated, pod.leaving, pod.hold) for pod in self.pods.values()
        ]

    def _emit(self, record, gone=False):
        self.queues[type(record)].append((record, gone))
        return record

    def _apply(self, action, reply_lost):
        self.writes.append((self.now, action))
        if isinstance(action, actions.Create):
            if (OWN, action.name) not in self.pods:
                self._create(action, reply_lost)
            return
        if isinstance(action, actions.LiftTaint):
            node = self.nodes[action.node.name]
            self.set_node(node, taints=tuple(taint for taint in node.taints if taint.key != action.key))
            return
        if not isinstance(action, actions.Bind | actions.Nominate):
            assert action.pod.namespace == OWN and action.pod.hold, f"{action} touches a user's pod"
        pod = self.pods.get((action.pod.namespace, action.pod.name))
        if pod is None or pod.uid != action.pod.uid:
            return
        match action:
            case actions.Delete():
                self.remove(self.put(pod, deleting=True))  # Even a forced deletion is two events.
            case actions.Heartbeat():
                self.put(pod)
            case actions.Adopt():
                assert pod.node, "a pod that is not bound must stay able to expire"
                self.put(pod, hold=action.hold)
            case actions.Ungate():
                self.put(pod, placement=replace(pod.placement, gated=False))
            case actions.Nominate() if not pod.node:
                self.put(pod, nominated=action.node)
            case actions.Bind() if pod.waiting and action.node in self.nodes:
                assert pod.requests.fits(self.free(action.node)), f"{action} overcommits its node"
                self._bind(pod, action.node)

    def _create(self, action, reply_lost):
        placement = replace(action.shape.placement, gated=action.claim)
        pinned = action.hold.node if placement.node_terms == only_node(action.hold.node) else ""
        priority = -5 if action.hold.headroom else 0
        fields = {"requests": action.size, "placement": placement, "pinned": pinned, "priority": priority}
        pod = self.add_pod(OWN, action.name, hold=action.hold, **fields)
        if action.claim and not reply_lost:
            self.schedule()
            self.put(pod, nominated=action.hold.node)
