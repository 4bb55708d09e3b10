"""A task that dies fails `/healthz` and gives the lead away. It never leaves a silent controller."""

import asyncio

import aiohttp
import pytest

from reserver.control.controller import Controller
from reserver.control.store import Store
from reserver.kube import names
from reserver.model.settings import Settings
from reserver.report.reporter import Reporter
from reserver.sandbox.processes import free_port
from tests.unit import loopback
from tests.unit.loopback import eventually, reply, stop, stream

client, server, no_leaked_tasks = loopback.client, loopback.server, loopback.no_leaked_tasks


@pytest.mark.parametrize(("victim", "task"), [((Store, "flush"), "watch "), ((Reporter, "tick"), "election")])
async def test_a_dead_task_fails_the_probes_releases_the_lease_and_ends_in_failure(
    server, client, monkeypatch, victim, task
):
    async def empty_cluster(request):
        if "watch" in request.query:
            return await stream({"type": "BOOKMARK", "object": {}})(request)
        return await reply({"metadata": {"resourceVersion": "1"}})(request) if "limit" in request.query else None

    async def probe(path):
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as answer:
            return answer.status, await answer.text()

    def holder():
        lease = server.objects.get(f"{names.leases('reserver-system')}/reserver")
        return lease and lease["spec"]["holderIdentity"]

    server.intercept, port, stopping = empty_cluster, free_port(), asyncio.Event()
    controller = Controller(client, Settings())
    running = asyncio.create_task(controller.run("127.0.0.1", port, stopping))
    try:
        await eventually(lambda: controller.store.planner.started)
        assert holder()
        assert await probe("/healthz") == await probe("/readyz") == (200, "ok\n")

        monkeypatch.setattr(*victim, lambda _: 1 / 0)

        await eventually(lambda: not holder())
        for path in ("/healthz", "/readyz"):
            status, text = await probe(path)
            assert status == 503
            assert f"the task '{task}" in text
        stopping.set()
        assert await running is False
    finally:
        await stop(running)
