"""What happens in each scenario. A script is the same for every way."""

from __future__ import annotations

import asyncio
import itertools
from contextlib import AsyncExitStack

from reserver.sandbox import manifests
from reserver.sandbox.api import bounded
from reserver.sandbox.pod import Pod
from reserver.sandbox.scenarios.record import Use
from reserver.sandbox.scenarios.stage import OWNER, Stage

_BOOT_SECONDS = 1.0


async def restart(stage: Stage, trials: int) -> None:
    scene = stage.scene
    [node] = await stage.take_nodes(1)
    await stage.start()
    options = stage.owner_options()
    options["node"] = node
    await scene.apply(manifests.daemonset(OWNER, **options))
    for _ in range(trials):
        await stage.remove("backlog")
        owner = await stage.settle()
        await stage.crowd()
        async with stage.trial("the pod is deleted", restores=True):
            await scene.delete(owner)


async def new_node(stage: Stage, trials: int) -> None:
    scene = stage.scene
    # With no node at all the scheduler fails pods with an error and backs off, so they would not compete.
    await scene.add_node("elsewhere")
    await stage.start()
    options = stage.owner_options()
    options["pool"] = scene.id
    await scene.apply(manifests.daemonset(OWNER, **options))
    if stage.protected:
        await scene.controllers[-1].until(lambda metrics: f'name="{OWNER}"' in metrics.text, "the DaemonSet")
    for _ in range(trials):
        await bounded(stage.backlog(node).clear() for node in stage.nodes)
        name = stage.next_node_name()
        node = f"{name}-{scene.id}"
        stage.nodes = {node: 4000}
        await stage.backlog(node, depth=10).replenish()
        async with stage.trial("a node joins"):
            await scene.add_node(name, ready=False, cpu="4", pool=scene.id)
            await asyncio.sleep(_BOOT_SECONDS)
            await scene.set_ready(node)
            await scene.until(lambda: not any(room.uses[Use.FREE] for room in stage.look().values()), "a full node")


async def head(stage: Stage, trials: int) -> None:
    scene = stage.scene
    stage.share, stage.batch = 4000, 1000
    await bounded(stage.add_node(8, "64Gi") for _ in range(2))
    await stage.start()
    options = stage.owner_options("30Gi")
    options["pool"] = scene.id
    await scene.apply(manifests.deployment(OWNER, **options))
    for disrupt in itertools.islice(itertools.cycle((_delete, _drain, _lose_node)), trials):
        await stage.remove("backlog", "filler")
        if len(stage.nodes) < 2:
            await stage.add_node(8, "64Gi")
        await disrupt(stage, await _crowded_head(stage))


async def drain(stage: Stage, trials: int) -> None:
    nodes = await stage.take_nodes(2)
    await stage.start()
    terms = [{"matchExpressions": [{"key": manifests.HOSTNAME, "operator": "In", "values": nodes}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    options = stage.owner_options()
    options["spec"] = {"affinity": affinity}
    await stage.scene.apply(manifests.deployment(OWNER, **options))
    for _ in range(trials):
        await stage.remove("backlog", "filler")
        await _drain(stage, await _crowded_head(stage))


async def revive(stage: Stage, trials: int) -> None:
    scene = stage.scene
    [node] = await stage.take_nodes(1)
    options = stage.owner_options()
    options["node"] = node
    if stage.protected:
        options["annotations"] = {"reserver.dev/revive": "true", "reserver.dev/placement": "same-node"}
        await scene.grant(revive_in=[scene.namespace])
    await stage.start("--revive-in", scene.namespace)
    disruptions = (("the pod is deleted", scene.delete), ("the pod is evicted", stage.evict))
    for action, disrupt in itertools.islice(itertools.cycle(disruptions), trials):
        await stage.remove("backlog")
        if not scene.pods(OWNER):
            await scene.apply(manifests.pod(OWNER, **options))
        owner = await stage.settle()
        await stage.crowd()
        async with stage.trial(action, restores=True):
            await disrupt(owner)


async def _crowded_head(stage: Stage) -> Pod:
    """Fill the nodes once the head runs and, with reserver, its standby waits on the other one."""
    scene = stage.scene
    owner = await stage.settle()
    if stage.protected:
        await scene.until(
            lambda: [(pod.running, pod.node == owner.node) for pod in scene.held(OWNER)] == [(True, False)],
            "the standby to run on the other node",
            60,
        )
    await stage.crowd()
    return owner


async def _delete(stage: Stage, owner: Pod) -> None:
    async with stage.trial("the head is deleted"):
        await stage.scene.delete(owner)


async def _drain(stage: Stage, owner: Pod) -> None:
    """Cordon and evict as `kubectl drain` does, but leave the pods that are not the scenario's alone."""
    async with AsyncExitStack() as stack, stage.trial("its node is drained"):
        await stack.enter_async_context(stage.cordoned(owner.node))
        await bounded(stage.evict(pod) for pod in stage.scene.pods(node=owner.node))


async def _lose_node(stage: Stage, owner: Pod) -> None:
    async with stage.trial("its node is lost"):
        del stage.nodes[owner.node]
        await stage.scene.remove_node(owner.node)
