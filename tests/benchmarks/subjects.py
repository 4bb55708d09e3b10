"""One measured process: reserver or a peer, against the replay server. It prints its figures as JSON.

Usage: `python -m tests.benchmarks.subjects reserver|models|kopf KUBECONFIG URL SPAWNED_AT`.
"""

import asyncio
import json
import sys
import time

import aiohttp

from tests.benchmarks.common import memory_mib


async def ask(url, command):
    async with aiohttp.request("POST", f"{url}/bench/{command}") as reply:
        return await reply.json()


async def until(condition):
    async with asyncio.timeout(600):
        while not condition():
            await asyncio.sleep(0.01)


class Cost:
    """The CPU time and memory that the process takes from now on."""

    def __init__(self):
        self._cpu, self._memory = time.process_time(), memory_mib()

    def per_pod(self, pods):
        cpu, memory = time.process_time() - self._cpu, memory_mib() - self._memory
        return {"cpu_us_per_pod": cpu / pods * 1e6, "bytes_per_pod": memory * 2**20 / pods}


class Stalls:
    """The longest that a task which sleeps for a millisecond had to wait, in each phase."""

    def __init__(self):
        self.phase, self.longest = "list", {}

    async def watch(self):
        while True:
            before = time.monotonic()
            await asyncio.sleep(0.001)
            late = (time.monotonic() - before - 0.001) * 1000
            self.longest[self.phase] = max(self.longest.get(self.phase, 0), late)


async def reserver(kubeconfig, url, spawned_at):
    from reserver.control.controller import Controller
    from reserver.kube.client import Client
    from reserver.model.settings import Settings
    from reserver.sandbox.processes import free_port

    async def scrape():
        while True:
            await asyncio.sleep(1)
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as reply:
                assert reply.status == 200 and await reply.read()

    port, stop, stalls = free_port(), asyncio.Event(), Stalls()
    async with await Client.connect(kubeconfig) as client, asyncio.TaskGroup() as tasks:
        controller = Controller(client, Settings())
        store, metrics, cost = controller.store, controller.metrics, Cost()
        tasks.create_task(controller.run("127.0.0.1", port, stop))
        helpers = [tasks.create_task(stalls.watch()), tasks.create_task(scrape())]
        await until(lambda: store.synced)
        pods = len(store.planner.cluster.pods)
        figures = {"pods": pods, "synced_seconds": time.time() - spawned_at, **cost.per_pod(pods)}

        stalls.phase = "first plans"
        await until(lambda: metrics.board.totals and not any(metrics.queue_depths().values()))
        figures["planned_seconds"] = time.time() - spawned_at
        figures["leading_bytes_per_pod"] = cost.per_pod(pods)["bytes_per_pod"]
        figures["states"] = {}
        for totals in metrics.board.totals.values():
            for state, count in (+totals.states).items():
                figures["states"][state] = figures["states"].get(state, 0) + count

        stalls.phase = "events"
        began, cpu = time.monotonic(), time.process_time()
        burst = await ask(url, "send")
        await until(lambda: store.pods.has_reached(burst["version"]))
        figures["events_per_second"] = burst["events"] / (time.monotonic() - began)
        figures["cpu_us_per_event"] = (time.process_time() - cpu) / burst["events"] * 1e6

        stalls.phase = "relist"
        began = time.monotonic()
        await ask(url, "expire")
        await until(lambda: store.pods.restarts["expired"] and store.pods.version)
        figures["relist_seconds"] = time.monotonic() - began
        await asyncio.sleep(1.5)
        for task in helpers:
            task.cancel()
        stop.set()
    served = await ask(url, "state")
    assert len(store.planner.cluster.pods) == served["pods"] and not served["pod_writes"], served
    return figures | {
        "stall_ms": stalls.longest,
        "peak_mib": memory_mib(field="VmHWM"),
        "pod_bytes": served["pod_bytes"],
    }


async def models(kubeconfig, _url, _spawned_at):
    """The cache that kubernetes-asyncio invites: its own `V1Pod` objects, listed in pages."""
    from kubernetes_asyncio import client, config

    async with await config.new_client_from_config(kubeconfig, persist_config=False) as connection:
        api, cache, token = client.CoreV1Api(connection), {}, ""
        await api.list_pod_for_all_namespaces(limit=1)  # The models are imported on first use.
        cost = Cost()
        while True:
            page = await api.list_pod_for_all_namespaces(limit=500, _continue=token)
            cache.update((pod.metadata.uid, pod) for pod in page.items)
            if not (token := page.metadata._continue):
                return {"pods": len(cache), **cost.per_pod(len(cache))}


async def kopf(_kubeconfig, url, _spawned_at):
    """A kopf index that keeps no more than each pod's node and requests."""
    import kopf

    pods, seen, stop = (await ask(url, "state"))["pods"], 0, asyncio.Event()

    @kopf.on.login()
    async def login(**_):
        return kopf.ConnectionInfo(server=url)

    @kopf.on.startup()
    async def configure(settings, **_):
        settings.scanning.disabled, settings.posting.enabled = True, False

    @kopf.index("v1", "pods")
    async def by_node(spec, **_):
        nonlocal seen
        seen += 1
        return {spec.get("nodeName"): tuple(spec["containers"][0]["resources"]["requests"].items())}

    cost = Cost()
    operator = asyncio.create_task(kopf.operator(clusterwide=True, standalone=True, stop_flag=stop))
    await until(lambda: seen >= pods or operator.done())
    assert seen >= pods, operator.result()
    await asyncio.sleep(6)  # Its worker for each object ends after five idle seconds.
    figures = {"pods": pods, **cost.per_pod(pods)}
    stop.set()
    await operator
    return figures


if __name__ == "__main__":
    name, kubeconfig, url, spawned_at = sys.argv[1:]
    subject = {"reserver": reserver, "models": models, "kopf": kopf}[name]
    print(json.dumps(asyncio.run(subject(kubeconfig, url, float(spawned_at)))))
