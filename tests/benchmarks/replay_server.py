"""A loopback server that answers like the API server of a large cluster, with varied copies of recorded objects.

Each node has 30 pods: those of 10 protected DaemonSets, placeholders for the 5 in `standby` mode, and 15 others.
Usage: `python -m tests.benchmarks.replay_server NODES`. It prints its port when it is ready.
"""

import asyncio
import json
import random
import sys
import uuid

from aiohttp import web

from tests.benchmarks.recording import RECORDING

DAEMONSETS, STANDBY, OTHERS = 10, 5, 15
EVENTS = 100_000
_REPLICAS = 10
_MARK = "@@"


class Copies:
    """Makes copies of one recorded object, with some of its text replaced."""

    def __init__(self, recorded, **marks):
        metadata = recorded["metadata"]
        marks |= {"uid": metadata["uid"], "version": f'"resourceVersion":"{metadata["resourceVersion"]}"'}
        text = json.dumps(recorded, separators=(",", ":"))
        for name, old in marks.items():
            assert old in text, f"{old} is not in the recording"
            text = text.replace(old, f"{_MARK}{name}{_MARK}")
        self._marks, self._parts = marks, text.split(_MARK)

    def make(self, uid, version=1, **values):
        values = self._marks | values | {"uid": str(uuid.UUID(int=uid)), "version": f'"resourceVersion":"{version}"'}
        parts = self._parts.copy()
        parts[1::2] = map(values.__getitem__, parts[1::2])
        return "".join(parts).encode()


class Replay:
    def __init__(self, nodes):
        self.recording = recording = json.loads(RECORDING.read_text())
        self.nodes, self.version, self.pod_writes = nodes, 1, 0
        self._chance = random.Random(1)
        self._objects, self._watch = {}, asyncio.Queue()
        place = {"node": recording["node_name"], "namespace": recording["namespace"]}
        app = recording["app_pod"]["metadata"]
        varied = {"app": "recorded-app", "cpu": '"123m"', "memory": '"456Mi"', "team": '"team":"platform"'}
        self._app = Copies(recording["app_pod"], name=app["name"], **place, **varied)
        self.lists = {"pods": list(self._pods(place)), **self._others(place)}
        self._burst = self._events(EVENTS)

    def _pods(self, place):
        recording = self.recording
        daemon, placeholder = (
            Copies(recording[kind], name=recording[kind]["metadata"]["name"], **place, daemon="recorded-daemon")
            for kind in ("daemon_pod", "placeholder")
        )
        for node in range(self.nodes):
            for index in range(DAEMONSETS):
                values = {"node": _node(node), "namespace": "daemons", "daemon": f"daemon-{index}"}
                yield daemon.make(1 << 64 | node << 8 | index, name=f"daemon-{index}-{node:05x}", **values)
                if index < STANDBY:
                    yield placeholder.make(2 << 64 | node << 8 | index, name=f"daemon-{index}-{node:012x}-0", **values)
        yield from map(self._app_pod, range(self.nodes * OTHERS))

    def _app_pod(self, number, version=1):
        """Workloads of ten replicas in 100 namespaces, in 1,000 sizes. One pod in five has a label of its own."""
        app = number // _REPLICAS
        template_hash = self.recording["app_pod"]["metadata"]["labels"]["pod-template-hash"]
        return self._app.make(
            3 << 64 | number,
            version,
            name=f"app-{app}-{template_hash}-{number:05x}",
            app=f"app-{app}",
            node=_node(number % self.nodes),
            namespace=f"tenant-{app % 100}",
            cpu=f'"{50 + app % 40 * 25}m"',
            memory=f'"{64 + app // 40 % 25 * 64}Mi"',
            team=f'"team":"task-{number}"' if app % 5 == 0 else f'"team":"team-{app % 30}"',
        )

    def _others(self, place):
        recording, namespace = self.recording, place["namespace"]
        node = Copies(recording["node"], node=place["node"])
        daemon = Copies(recording["daemonset"], namespace=namespace, daemon="recorded-daemon", mode='"standby"')
        app = Copies(recording["deployment"], namespace=namespace, app="recorded-app")
        modes = ['"standby"'] * STANDBY + ['"on-restart"'] * (DAEMONSETS - STANDBY)
        apps = range(self.nodes * OTHERS // _REPLICAS)
        return {
            "nodes": [node.make(4 << 64 | index, node=_node(index)) for index in range(self.nodes)],
            "daemonsets": [
                daemon.make(5 << 64 | index, namespace="daemons", daemon=f"daemon-{index}", mode=mode)
                for index, mode in enumerate(modes)
            ],
            "deployments": [app.make(6 << 64 | i, namespace=f"tenant-{i % 100}", app=f"app-{i}") for i in apps],
        }

    def _events(self, count):
        """Mostly status updates. One time in four, a pod is deleted and created again, unbound and then bound."""
        lines = []
        while len(lines) < count:
            number = self._chance.randrange(self.nodes * OTHERS)
            kinds = ["DELETED", "ADDED", "MODIFIED"] if self._chance.random() < 0.25 else ["MODIFIED"]
            for kind in kinds:
                pod = self._app_pod(number, version=len(lines) + 2)
                if kind == "ADDED":
                    pod = pod.replace(b'"nodeName"', b'"hostname"')
                lines.append(b'{"type":"%s","object":%s}\n' % (kind.encode(), pod))
        return lines

    async def handle(self, request):
        path, query = request.path, request.query
        last = path.rpartition("/")[2]
        if path.startswith("/bench/"):
            return web.json_response(self._control(last))
        if "/leases" in path or "/jobs" in path:
            return await self._own_object(request)
        if path in _DISCOVERY:
            return web.json_response(_DISCOVERY[path])
        if request.method != "GET":
            self.pod_writes += "/pods" in path
            return web.json_response({"reason": "Conflict"}, status=409)
        if query.get("watch"):
            return await self._stream(request, last)
        items, start = self.lists.get(last, []), int(query.get("continue") or 0)
        end = start + int(query.get("limit", len(items)))
        metadata = {"resourceVersion": str(self.version), "continue": str(end) if end < len(items) else ""}
        head = json.dumps({"kind": "PodList", "apiVersion": "v1", "metadata": metadata})[:-1].encode()
        return web.Response(
            body=head + b',"items":[' + b",".join(items[start:end]) + b"]}", content_type="application/json"
        )

    def _control(self, command):
        if command == "send":
            self.version = len(self._burst) + 1
            for start in range(0, len(self._burst), 64):
                self._watch.put_nowait(b"".join(self._burst[start : start + 64]))
        elif command == "expire":
            self._watch.put_nowait(b'{"type":"ERROR","object":{"kind":"Status","code":410,"reason":"Expired"}}\n')
        pods = self.lists["pods"]
        sizes = {"pods": len(pods), "pod_bytes": sum(map(len, pods)) // len(pods)}
        return {"version": str(self.version), "events": len(self._burst), "pod_writes": self.pod_writes, **sizes}

    async def _stream(self, request, resource):
        reply = web.StreamResponse(headers={"Content-Type": "application/json"})
        await reply.prepare(request)
        queue = self._watch if resource == "pods" else asyncio.Queue()
        try:
            while True:
                chunk = await asyncio.wait_for(queue.get(), int(request.query.get("timeoutSeconds", 600)))
                await reply.write(chunk)
                if chunk.startswith(b'{"type":"ERROR"'):
                    return reply
        except (TimeoutError, ConnectionError):
            return reply

    async def _own_object(self, request):
        if "/jobs" in request.path:
            return web.json_response(self.recording["job"])
        if request.method in ("POST", "PUT"):
            body = await request.json()
            body["metadata"] |= {"uid": "lease", "resourceVersion": "1"}
            self._objects[body["metadata"]["name"]] = body
            return web.json_response(body)
        found = self._objects.get(request.path.rpartition("/")[2])
        if found and request.method == "PATCH":
            found["metadata"] |= (await request.json()).get("metadata", {})
        return web.json_response(found or {"reason": "NotFound"}, status=200 if found else 404)


_RESOURCES = [
    {
        "name": f"{kind.lower()}s",
        "singularName": "",
        "kind": kind,
        "namespaced": kind == "Pod",
        "verbs": ["list", "watch", "patch"],
    }
    for kind in ("Pod", "Namespace")
]
_DISCOVERY = {
    "/version": {"gitVersion": "v1.34.3"},
    "/api": {"versions": ["v1"]},
    "/apis": {"groups": []},
    "/api/v1": {"resources": _RESOURCES},
}


def _node(index):
    return f"ip-10-{index >> 8}-{index & 255}-1.compute.internal"


async def serve(nodes):
    runner = web.ServerRunner(web.Server(Replay(nodes).handle, access_log=None, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
