"""Latency, rollouts and writes on a real control plane of 1,000 nodes and 30,000 pods."""

import argparse
import asyncio
import gc
import sys
import time
from collections import Counter
from itertools import chain
from statistics import median

from reserver.sandbox import manifests as m
from reserver.sandbox.api import bounded
from reserver.sandbox.cluster import sandbox
from reserver.sandbox.scene import Scene
from reserver.sandbox.view import describe
from tests.benchmarks.common import STOP, cpu_seconds, heavy, memory_mib, percentile, placed, save, say, verdicts
from tests.benchmarks.probe import Probe

FILLERS, RESTARTS, ROLLOUTS = 25, 24, 3
BY_TENTHS = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}}
WAYS = {
    "stock, empty node": {},
    "priority alone": {"priority_class": "system-node-critical"},
    "on-restart": {"reserve": "on-restart"},
    "standby": {"reserve": "standby"},
    "reserver-protected": {"reserve": "on-restart", "priority_class": "reserver-protected"},
}
BUDGETS = {"on-restart": 4, "standby": 9, "reserver-protected": 4}
"""reserver's ways, with the writes that a hand-over may take."""


class Census:
    """Counts running pods as the watch goes by, because scanning 30,000 of them would disturb what is measured."""

    def __init__(self, cluster):
        self.running, self._counted = Counter(), {}
        cluster.pods.listeners.append(self._observe)

    def _observe(self, pod, gone):
        if key := self._counted.pop(pod.uid, None):
            self.running[key] -= 1
        if pod.running and not gone:
            key = self._counted[pod.uid] = pod.labels.get("revision") or pod.app or pod.role
            self.running[key] += 1

    async def reaches(self, key, count, timeout=600):
        async with asyncio.timeout(timeout):
            while self.running[key] < count:
                await asyncio.sleep(0.05)


async def roll_out(scene, census, nodes, revision, **options):
    began = time.monotonic()
    await scene.apply(
        heavy(
            m.daemonset(
                "agent", cpu="1", pool="big", strategy=BY_TENTHS, labels={"revision": revision}, **STOP, **options
            )
        )
    )
    # A share that goes to a task is lost for good, and enough of them stall the rollout.
    async with asyncio.timeout(600):
        while (
            census.running[revision] + census.running["task"] < len(nodes) and census.running["task"] < len(nodes) // 20
        ):
            await asyncio.sleep(0.05)
    say(f"rolled out {revision} in {time.monotonic() - began:.1f} s")
    return time.monotonic() - began


async def start_probe(scene, name, way):
    node = await scene.add_node(name)
    await scene.apply(heavy(m.daemonset(name, cpu="1", node=node, **STOP, **WAYS[way])))
    probe = Probe(scene, name, node)
    assert await probe.owner() and await probe.rest(placeholders=way == "standby")
    await asyncio.sleep(0.5)
    return probe, await scene.fill(node, size="1", **STOP) if WAYS[way] else None


async def restart(probe, backlog, way):
    """One restart. If it loses a share, that is noted, and room is freed so that the next one starts afresh."""
    sample = await probe.restart(timeout=15)
    sample.kept = sample.created_to_bound is not None and await probe.rest(way == "standby", 15)
    if not sample.kept:
        say(f"{way} lost a share: {sample}\n{describe(probe.scene.cluster.pods.select(place=probe.node))}")
        await backlog.clear()
        await backlog.release(grace=0)
        assert await probe.owner() and await probe.rest(way == "standby")
        await backlog.fill()
        await backlog.replenish()
    return sample


async def restarts(scene, probes):
    """Each way in turn, so that all meet the same conditions."""
    samples = {way: [] for way in WAYS}
    writes = {way: [] for way in WAYS}
    for _ in range(RESTARTS):
        for way, (probe, backlog) in probes.items():
            if way == "priority alone":  # The backlog must be ready to compete, or there is nothing to preempt.
                await backlog.clear()
                await backlog.replenish()
            since = time.time()
            samples[way].append(await restart(probe, backlog, way))
            writes[way].append((since, time.time()))
    sent = scene.writes(resource="pods")
    counts = {way: max(sum(a <= write.time <= b for write in sent) for a, b in spans) for way, spans in writes.items()}
    return samples, counts


async def opt_in(scene, census, nodes, probes):
    """Two DaemonSets turn to `standby` on every node, while others restart."""
    samples, began = [], time.monotonic()
    placeholders = census.running["placeholder"] + 2 * len(nodes) - 1  # A restart takes the one `standby` probe's away.

    async def keep_restarting(way, probe, backlog):
        while census.running["placeholder"] < placeholders:
            samples.append(await restart(probe, backlog, way))

    for name in ("logs", "metrics"):
        await scene.annotate("DaemonSet", name, {"reserver.dev/reserve": "standby"})
    async with asyncio.timeout(600):
        await asyncio.gather(*(keep_restarting(*probe) for probe in probes))
    say(f"{2 * len(nodes)} placeholders in {time.monotonic() - began:.0f} s, beside {len(samples)} restarts")
    return samples, time.monotonic() - began


async def protected_rollout(scene, tenant, census, nodes, revision):
    """Fill the nodes, queue a backlog, start reserver and roll out. Afterwards all of that is undone."""
    # 8 CPU less the DaemonSets (2), their placeholders (1) and the fillers.
    await bounded(tenant.create(placed(f"plug-{node}", node, f"{5000 - 100 * FILLERS}m", "plug")) for node in nodes)
    await bounded(tenant.create(m.pod(f"task-{i}", cpu="1", pool="big", labels={"app": "task"})) for i in range(50))
    await scene.annotate("DaemonSet", "agent", {"reserver.dev/reserve": "on-restart"})
    controller = await scene.start_controller()
    await controller.until(lambda metrics: metrics.states(name="agent") == {"Watching": len(nodes)}, "the agent", 120)
    await asyncio.sleep(2)
    since = time.time()
    await asyncio.sleep(5)
    idle = [write for write in scene.writes(since) if write.name not in ("reserver", "reserver-claims")]

    processes = {"reserver": controller.process, **scene.cluster.plane.processes}
    before = {name: cpu_seconds(process.pid) for name, process in processes.items()}
    seconds = await roll_out(scene, census, nodes, revision, reserve="on-restart")
    figures = {
        "seconds": seconds,
        "cores": {name: (cpu_seconds(process.pid) - before[name]) / seconds for name, process in processes.items()},
        "lost": census.running["task"],
        "idle_writes": len(idle),
        "peak_mib": memory_mib(controller.process.pid, "VmHWM"),
    }
    await asyncio.sleep(2)  # For the last claims to go.
    await controller.terminate()
    for app in ("task", "plug"):
        await bounded(scene.delete(pod, grace=0) for pod in scene.cluster.pods.select(app=app))
    return figures


async def measure(scene, size):
    cluster, census = scene.cluster, Census(scene.cluster)
    nodes = await scene.add_nodes(size, "big", cpu="8", pool="big")
    say(f"{size} nodes")
    await scene.apply(*(heavy(m.daemonset(name, cpu="500m", pool="big")) for name in ("logs", "metrics")))
    await roll_out(scene, census, nodes, "first")
    # Beside the DaemonSets, these would be looked at for adoption in each of the DaemonSet controller's passes.
    tenant = scene.api.within(await scene.add_namespace("tenant"))
    await bounded(tenant.create(placed(f"filler-{i}-{node}", node, "100m")) for node in nodes for i in range(FILLERS))
    say("filled")

    controller = await scene.start_controller()
    probes = {way: await start_probe(scene, f"probe{index}", way) for index, way in enumerate(WAYS)}
    busy_probes = [(way, *probes[way]) for way in ("on-restart", "standby")]
    busy_probes += [("on-restart", *await start_probe(scene, f"extra{index}", "on-restart")) for index in range(3)]
    busy, opt_in_seconds = await opt_in(scene, census, nodes, busy_probes)
    await census.reaches("placeholder", 2 * size + 1)
    calm, writes = await restarts(scene, probes)
    say("restarted")
    await controller.terminate()

    stock, protected = [], []
    for index in range(ROLLOUTS):  # In turn, because the machine's speed drifts.
        stock.append(await roll_out(scene, census, nodes, f"stock-{index}"))
        protected.append(await protected_rollout(scene, tenant, census, nodes, f"protected-{index}"))

    # By `place`, because the scheduler can preempt a pod whose binding has not been written yet.
    harmed = [harm for harm in scene.harm() if harm.pod.place != probes["priority alone"][0].node]
    for harm in harmed:
        say(f"{harm.kind}: {harm.pod!r}: {harm.detail}")
    return {
        "nodes": size,
        "pods": len(cluster.pods.select()),
        "pod_bytes": len(await cluster.api.client.request("GET", await tenant.path("Pod", f"filler-0-{nodes[0]}"))),
        "created_to_bound": {way: [each.created_to_bound for each in found] for way, found in calm.items()},
        "to_claim": {
            "calm": [each.terminating_to_claim for way in BUDGETS for each in calm[way]],
            "during opt-in": [each.terminating_to_claim for each in busy],
        },
        "restarts_lost": sum(not each.kept for each in chain(busy, *(calm[way] for way in BUDGETS))),
        "opt_in_seconds": opt_in_seconds,
        "rollouts": {"stock": stock, "protected": protected},
        "harmed": len(harmed),
        "preempted_by_priority": len(scene.harm()) - len(harmed),
        "writes": {way: writes[way] for way in BUDGETS},
    }


def judge(results):
    bound = {way: median(filter(None, values)) * 1000 for way, values in results["created_to_bound"].items()}
    stock, priority = bound["stock, empty node"], bound["priority alone"]
    rows = []
    for way, budget in BUDGETS.items():
        ours = bound[way]
        rows += [
            (
                f"{way}: created to bound against stock",
                f"{ours:.1f} / {stock:.1f} ms = {ours / stock:.2f}x",
                "2x",
                ours <= 2 * stock,
            ),
            (
                f"{way}: faster than priority alone",
                f"{priority:.0f} / {ours:.1f} ms = {priority / ours:.0f}x",
                "25x",
                priority >= 25 * ours,
            ),
            (f"{way}: writes", results["writes"][way], budget, results["writes"][way] <= budget),
        ]
    for name, values in results["to_claim"].items():
        late = [1e9 if value is None else value * 1000 for value in values]
        p99 = percentile(late, 0.99)
        rows.append(
            (
                f"terminating to claim, {name}",
                f"p99 {p99:.0f} ms, median {median(late):.0f} ms of {len(late)}",
                "100 ms",
                p99 <= 100,
            )
        )
    rollouts = results["rollouts"]["protected"]
    full, empty = median(each["seconds"] for each in rollouts), median(results["rollouts"]["stock"])
    lost = sum(each["lost"] for each in rollouts) + results["restarts_lost"] + results["harmed"]
    idle = sum(each["idle_writes"] for each in rollouts)
    rows += [
        ("rolling update", f"{full:.1f} / {empty:.1f} s = {full / empty:.2f}x", "1.25x", full <= 1.25 * empty),
        ("shares lost and pods harmed", lost, 0, not lost),
        ("writes when idle", idle, 0, not idle),
    ]
    return verdicts(rows)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    size = parser.parse_args().nodes
    gc.disable()  # A collection over this process's copy of every pod would be timed as the cluster's delay.
    async with sandbox() as cluster:
        # The whole cluster is thrown away, so the scene is never emptied pod by pod.
        scene = Scene(cluster, "bench", ())
        await scene.add_namespace(scene.namespace)
        results = await measure(scene, size)
        save("live", results)
        met = judge(results)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
