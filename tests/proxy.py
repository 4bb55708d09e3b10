"""A loopback proxy between one controller and the sandbox's API server, which makes chosen requests go wrong."""

import asyncio
import json
import ssl
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from reserver.sandbox import credentials

WRITES = ("create", "nominate", "delete-placeholder", "bind", "delete-claim", "ungate", "adopt")
"""The kinds of write in a hand-over."""
DROP = "drop"
"""The connection closes, and the server never sees the request."""
LOSE_REPLY = "lose-reply"
"""The server carries the request out, and then the connection closes."""


@dataclass
class Call:
    method: str
    path: str
    query: dict
    token: str
    kind: str = ""
    """One of `WRITES`, `heartbeat` or `watch`, or nothing."""
    workload: str = ""
    fault: object = None
    status: int = 0
    """The real server's answer, if it was asked."""
    time: float = field(default_factory=time.monotonic)


class Proxy:
    """Each of `rules` takes a `Call`. The first to return a fault decides: `DROP`,
    `LOSE_REPLY`, or a status to answer with."""

    def __init__(self, session, server):
        self.rules = []
        self.calls = []
        self.flags = ()
        """Point a controller here."""
        self.token_file = None
        self._session, self._server = session, server
        self._pause_pods = {}
        self._connections, self._silent = set(), set()
        self._watches = {}

    def seen(self, **fields):
        return [call for call in self.calls if all(getattr(call, key) == value for key, value in fields.items())]

    def fail(self, fault, times=float("inf"), **fields):
        """Add a rule for the next calls with these attributes, and return it."""
        hit = []

        def rule(call):
            if len(hit) < times and all(getattr(call, key) == value for key, value in fields.items()):
                hit.append(call)
                return fault
            return None

        self.rules.append(rule)
        return rule

    def silence(self, path=None):
        """Open connections, or only the watches of `path`, stay open and carry nothing more. New ones work."""
        self._silent |= {each for each in self._connections if path is None or self._watches.get(each) == path}

    def cut_watches(self):
        for connection in list(self._watches):
            connection.abort()

    async def handle(self, request):
        connection, body = request.transport, await request.read() or None
        self._connections.add(connection)
        await self._unless_silent(connection)
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        call = Call(request.method, request.path, dict(request.query), token)
        self._classify(call, json.loads(body or "{}"))
        call.fault = next(filter(None, (rule(call) for rule in self.rules)), None)
        self.calls.append(call)
        if isinstance(call.fault, int):
            headers = {"Retry-After": "1"} if call.fault == 429 else {}
            return web.json_response({"message": "the proxy says no"}, status=call.fault, headers=headers)
        if call.fault != DROP:
            with suppress(aiohttp.ClientError, ConnectionError):
                if response := await self._forward(request, connection, call, body):
                    return response
        connection.abort()
        raise asyncio.CancelledError

    async def _forward(self, request, connection, call, body):
        headers = {key: request.headers[key] for key in ("Authorization", "Content-Type") if key in request.headers}
        url = self._server + call.path
        async with self._session.request(call.method, url, params=call.query, data=body, headers=headers) as reply:
            call.status = reply.status
            if call.fault == LOSE_REPLY:
                return None
            response = web.StreamResponse(status=reply.status, headers={"Content-Type": "application/json"})
            if call.kind == "watch":
                self._watches[connection] = call.path
            try:
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    await self._unless_silent(connection)
                    await response.write(chunk)
                await self._unless_silent(connection)
            finally:
                self._watches.pop(connection, None)
            return response

    async def _unless_silent(self, connection):
        if connection in self._silent:
            await asyncio.Future()

    def _classify(self, call, body):
        name, _, part = call.path.partition("/pods/")[2].partition("/")
        if "watch" in call.query:
            call.kind = "watch"
        elif call.method == "POST" and call.path.endswith("/pods"):
            if workload := body["metadata"].get("annotations", {}).get("reserver.dev/workload"):
                call.kind, call.workload = "create", workload.rpartition("/")[2]
                role = body["metadata"]["labels"]["reserver.dev/role"]
                self._pause_pods[body["metadata"]["name"]] = call.workload, role
        elif part == "binding":
            call.kind, call.workload = "bind", name.rpartition("-")[0]
        elif name in self._pause_pods:
            call.workload, role = self._pause_pods[name]
            if call.method == "DELETE":
                call.kind = f"delete-{role}"
            elif part == "status":
                call.kind = "nominate"
            elif "schedulingGates" in body["spec"]:
                call.kind, self._pause_pods[name] = "ungate", (call.workload, "placeholder")
            else:
                call.kind = "adopt" if "ownerReferences" in body["metadata"] else "heartbeat"


@asynccontextmanager
async def fault_proxy(cluster, directory):
    """A proxy that passes reserver's own token on, so the shipped RBAC still applies."""
    account = await cluster.install()
    upstream = credentials.cluster_entry(account)
    trust = ssl.create_default_context(cafile=upstream["certificate-authority"])
    connector = aiohttp.TCPConnector(ssl=trust, limit=0)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session:
        proxy = Proxy(session, upstream["server"])
        server = web.Server(proxy.handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            proxy.token_file = directory / "token"
            proxy.token_file.write_text(account.with_suffix(".token").read_text())
            here = {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}
            path = credentials.write_kubeconfig(directory / "kubeconfig", here, {"tokenFile": str(proxy.token_file)})
            proxy.flags = ("--kubeconfig", str(path))
            yield proxy
        finally:
            await runner.cleanup()
