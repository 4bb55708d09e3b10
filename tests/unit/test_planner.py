"""Decisions that turn on long waits or exact timing, on virtual time."""

import pytest
from msgspec.structs import replace

from reserver.model import actions
from reserver.model.records import Namespace, Node, Placement, Pod, Ref, SavedPod, Workload
from reserver.model.selectors import Taint, only_node
from reserver.model.settings import Settings
from reserver.planning.planner import LINGER, Planner
from tests.unit.world import World, size


def full_node(reserve, cpu=4, priority=0, **settings):
    world = World(**settings)
    world.add_node("a", cpu)
    ref = world.add_workload("DaemonSet", "agent", 1, reserve, priority=priority)
    world.settle(quiet=2)
    world.start_backlog()
    world.settle(quiet=2)
    return world, ref


def run_for(world, seconds):
    end = world.now + seconds
    while world.now < end:
        world.catch_up(2)
        world.now = max(world.now, min(*world.due.values(), end)) if not any(world.queues.values()) else world.now


def test_a_claim_gets_heartbeats_for_as_long_as_its_owner_takes_to_stop():
    world, ref = full_node("on-restart")
    world.delete(*world.select(controller=ref))
    world.writes.clear()

    run_for(world, 61)

    assert [type(action) for _, action in world.writes] == [actions.Create] + [actions.Heartbeat] * 12


def test_a_spare_gathers_in_spells_and_lets_go_in_between():
    world, ref = full_node("on-restart", gather_timeout=10, gather_retry=100)
    world.set_workload(world.workloads[ref], annotations={"reserver.dev/reserve": "standby"})

    held = []
    for seconds in (5, 10, 90, 10):
        run_for(world, seconds)
        held.append(len(world.holders()))

    assert held == [1, 0, 0, 1]


def test_a_gathering_spare_does_not_keep_an_unprotected_daemonset_pod_out():
    world = World(gather_timeout=100)
    world.add_node("a", 6)
    world.add_pod("batch", "task", requests=size(3), node="a")
    world.add_workload("DaemonSet", "agent", 2, "standby")
    world.settle(quiet=2)
    assert [pod.placement.gated for pod in world.holders()] == [True]

    fields = {
        "controller": Ref("DaemonSet", "other", "proxy"),
        "pinned": "a",
        "placement": Placement(node_terms=only_node("a")),
    }
    world.add_pod("other", "proxy", requests=size(1), **fields)
    world.settle(quiet=2)

    assert world.select(name="proxy", node="a")


def test_an_owner_does_not_take_room_that_another_owner_is_coming_back_to():
    world, first = full_node("on-restart")
    world.remove(world.select(namespace="batch")[0])
    world.backlog = False
    second = world.add_workload("DaemonSet", "second", 1, "on-restart")
    world.settle(quiet=2)
    world.set_workload(
        world.workloads[first], template=replace(world.workloads[first].template, requests=size(2)), revision="1"
    )
    world.settle(quiet=5)
    assert world.states(first) == {"Short": 1}

    world.delete(*world.select(controller=second))
    world.settle(quiet=5)

    assert world.select(controller=second, node="a") and world.states(first) == {"Short": 1}


def test_ahead_of_a_surge_an_owner_that_could_preempt_gets_a_claim_for_its_placeholder():
    world, ref = full_node("standby", priority=1000)

    world.set_workload(world.workloads[ref], revision="1", surges=True)
    run_for(world, 2)

    assert [(pod.placement.gated, pod.nominated) for pod in world.holders()] == [(True, "a")]
    assert world.free("a")["cpu"] == 1000


def test_a_taint_of_ones_own_naming_can_be_declared_transient():
    for declared, claims in (((), 0), (("example.com/booting",), 1)):
        world = World(transient_taint=declared)
        world.add_workload("DaemonSet", "agent", 1, "on-restart")
        world.add_node("a", 4, ready=False, taints=(Taint("example.com/booting", "NoSchedule"),))
        run_for(world, 1)
        assert len(world.holders()) == claims


def test_a_bare_pod_that_nobody_creates_again_frees_its_room():
    world = World()
    world.add_node("a", 4)
    workload = replace(world.workloads.pop(world.add_workload("Pod", "head", 2, "on-restart")))
    world.new_leader()
    pod = world.add_pod("apps", "head", requests=size(2), node="a", workload=workload)
    world.catch_up()
    world.delete(pod)
    world.stop_pods_in_time()
    world.stop_pods_in_time()

    run_for(world, LINGER - 5)
    assert [pod.node for pod in world.holders()] == ["a"]
    run_for(world, 10)
    assert not world.holders() and not world.planner.cluster.departed and not world.board.totals


def test_a_workload_with_a_million_replicas_and_no_pods_holds_a_bounded_amount():
    for kind in ("StatefulSet", "Deployment"):
        world = World()
        world.add_node("a", 1000)
        world.add_workload(kind, "huge", 1, "standby", replicas=10**6)
        world.catch_up(6)
        assert 0 < len(world.holders()) <= 200


@pytest.mark.parametrize(("graces", "wait"), [((0,), 8), ((300, 0), 308), ((), 38)])
def test_a_pod_that_was_never_seen_to_stop_is_revived_only_once_its_containers_must_be_gone(graces, wait):
    """Deleted by force; by force while it was stopping; and unseen, so that its own grace period is all there is."""
    planner = Planner(Settings(revive_in=("apps",)))
    workload = Workload(Ref("Pod", "apps", "head"), "1", {"reserver.dev/revive": "true"}, grace=30)
    pod = Pod("1", "apps", "head", node="a", workload=workload)
    for record in (Namespace("apps", "n"), Node("a", "a"), SavedPod(workload.ref, "s", "1", "n", "a", workload), pod):
        planner.put(record)
    planner.start()
    for grace in graces:
        planner.put(pod := replace(pod, deleting=True, workload=replace(workload, grace=grace)))
    planner.remove(pod)

    assert planner.plan(workload.ref, 0).again_in == wait
    assert not planner.plan(workload.ref, wait - 1).steps
    assert [type(step.action) for step in planner.plan(workload.ref, wait).steps] == [actions.Revive]


def test_a_head_moves_into_its_standby_on_a_node_that_could_never_hold_a_second_share():
    world = World()
    for name in ("a", "b"):
        world.add_node(name, 3)
    ref = world.add_workload("StatefulSet", "db", 2, "standby")
    world.settle(quiet=2)
    [pod], [standby] = world.select(controller=ref), world.holders()

    world.remove_node(pod.node)
    world.settle(quiet=2)

    assert world.select(controller=ref, node=standby.node)
