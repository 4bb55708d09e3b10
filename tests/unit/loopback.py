"""A small stand-in for the API server, for the parts of reserver that only need HTTP."""

import asyncio
import copy
import json
import time
from dataclasses import dataclass, field

import pytest
from aiohttp import web

from reserver.kube.client import Client
from reserver.sandbox.credentials import write_kubeconfig


@dataclass
class Received:
    method: str
    path: str
    query: dict
    token: str
    body: object
    time: float = field(default_factory=time.monotonic)


class Server:
    """Keeps `objects` by path, with resource versions. `script` holds handlers that each take one request first."""

    def __init__(self):
        self.objects = {}
        self.script = []
        self.received = []
        self.intercept = None
        """An async handler for all requests after the script. Returning `None` passes a request on."""
        self.kubeconfig = self.token_file = None
        self._version = 0

    def writes(self):
        return [each for each in self.received if each.method != "GET"]

    async def handle(self, request):
        body = json.loads(await request.read() or "null")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        self.received.append(Received(request.method, request.path, dict(request.query), token, copy.deepcopy(body)))
        if self.script:
            return await self.script.pop(0)(request)
        if self.intercept and (response := await self.intercept(request)) is not None:
            return response
        path = f"{request.path}/{body['metadata']['name']}" if request.method == "POST" else request.path
        stored = self.objects.get(path)
        if (stored is None) != (request.method == "POST"):
            return web.json_response({}, status=409 if stored else 404)
        if request.method == "GET":
            return web.json_response(stored)
        if request.method == "PUT" and body["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
            return web.json_response({}, status=409)
        self._version += 1
        self.objects[path] = stored = _merged(stored, body) if request.method == "PATCH" else body
        stored["metadata"] = {
            "uid": f"uid-{self._version}",
            **stored["metadata"],
            "resourceVersion": str(self._version),
        }
        return web.json_response(stored)


def _merged(old, patch):
    if not (isinstance(old, dict) and isinstance(patch, dict)):
        return patch
    return old | {key: _merged(old.get(key), value) for key, value in patch.items()}


def reply(body=None, status=200, **headers):
    async def handle(_):
        data = body if isinstance(body, bytes) else json.dumps(body or {}).encode()
        return web.Response(body=data, status=status, headers={k.replace("_", "-"): v for k, v in headers.items()})

    return handle


def stream(*chunks, then_silent=False):
    async def handle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for chunk in chunks:
            await response.write(chunk if isinstance(chunk, bytes) else json.dumps(chunk).encode() + b"\n")
            await asyncio.sleep(0.005)
        if then_silent:
            await asyncio.Future()
        return response

    return handle


async def silent(_):
    await asyncio.Future()


async def eventually(predicate, timeout=10):
    async with asyncio.timeout(timeout):
        while not predicate():
            await asyncio.sleep(0.005)


async def stop(*tasks):
    """Cancel tasks, and raise whatever else ended one of them."""
    for task in tasks:
        task.cancel()
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(result, Exception):
            raise result


@pytest.fixture(autouse=True)
async def no_leaked_tasks():
    before = asyncio.all_tasks()
    yield
    await asyncio.sleep(0)
    leaked = asyncio.all_tasks() - before - {asyncio.current_task()}
    await stop(*leaked)
    assert not leaked


@pytest.fixture
async def server(tmp_path, no_leaked_tasks):
    server = Server()
    runner = web.ServerRunner(web.Server(server.handle, handler_cancellation=True), shutdown_timeout=0.05)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server.token_file = tmp_path / "token"
    server.token_file.write_text("first")
    here = {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}
    server.kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", here, {"tokenFile": str(server.token_file)})
    yield server
    await runner.cleanup()


@pytest.fixture
async def client(server):
    async with await Client.connect(str(server.kubeconfig)) as client:
        yield client
