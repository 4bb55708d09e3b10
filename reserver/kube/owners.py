"""The two objects that own pause pods which no Node owns.

Claims belong to a Job that is complete from the start. The leader keeps extending its time to live, so without a
leader Kubernetes itself deletes the Job and the claims. Placeholders for heads, and headroom, belong to a Lease that
never expires. That Lease also carries the leader's bulletin.
"""

from __future__ import annotations

import asyncio
from datetime import datetime
from typing import Any

import msgspec

from reserver.kube import names
from reserver.kube.client import MERGE, Client
from reserver.kube.errors import ApiError, KubeError
from reserver.kube.pause import Manifest, owner_reference, pause_spec
from reserver.model.actions import Shape
from reserver.model.policy import PLACEHOLDER_CLASS
from reserver.model.records import Placement
from reserver.model.resources import NOTHING
from reserver.model.settings import Settings

_COMPLETION_POLLS = 20


class Trouble(msgspec.Struct, frozen=True):
    """A state that only the leader can know, because it takes a write or a long wait to find."""

    workload: str
    slot: str
    state: str
    reason: str


class Bulletin(msgspec.Struct):
    """What the leader tells `reserver status`, `plan` and `doctor`."""

    version: str = ""
    settings: dict[str, Any] = {}
    troubles: list[Trouble] = []


class Owners:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._job: Manifest | None = None
        self._anchor: Manifest | None = None
        self._job_lock, self._anchor_lock = asyncio.Lock(), asyncio.Lock()

    async def job(self) -> Manifest:
        """The owner reference for a claim."""
        return self._job or await self.extend(only_if_unknown=True)

    async def anchor(self) -> Manifest:
        """The owner reference for a head's placeholder, and for headroom."""
        return self._anchor or await self.publish(None)

    async def extend(self, only_if_unknown: bool = False) -> Manifest:
        """Make the claims last for one more expiry period from now."""
        async with self._job_lock:
            if only_if_unknown and self._job:
                return self._job
            path = f"{names.jobs(self._settings.namespace)}/{names.EXPIRY_JOB}"
            job = await self._get_or_create(path, self._new_job())
            for _ in range(_COMPLETION_POLLS):
                if _completion(job) or job["metadata"].get("deletionTimestamp") or self._job:
                    break
                await asyncio.sleep(0.05)
                job = await self._client.json("GET", path)
            if job["metadata"].get("deletionTimestamp"):
                self._job = None
                raise ApiError(409, "Conflict", "the expired claims are still being deleted")
            completed = _completion(job)
            # The time to live counts from completion. Both it and the server's clock are known only to a second.
            age = self._client.server_time() - completed if completed else 0
            patch = {
                "metadata": {"uid": job["metadata"]["uid"]},
                "spec": {"ttlSecondsAfterFinished": max(int(age + self._settings.claim_expiry), 1)},
            }
            await self._client.request("PATCH", path, body=patch, content_type=MERGE)
            # Until it is complete, the Job controller would disown pods that do not match its selector.
            self._job = owner_reference("batch/v1", "Job", names.EXPIRY_JOB, job["metadata"]["uid"], bool(completed))
            return self._job

    async def publish(self, bulletin: Bulletin | None) -> Manifest:
        """See that the anchor exists, and that it carries `bulletin`."""
        async with self._anchor_lock:
            path = f"{names.leases(self._settings.namespace)}/{names.ANCHOR_LEASE}"
            new = {"metadata": {"name": names.ANCHOR_LEASE, "labels": names.OURS}}
            metadata = (await self._get_or_create(path, new))["metadata"]
            self._anchor = owner_reference("coordination.k8s.io/v1", "Lease", names.ANCHOR_LEASE, metadata["uid"])
            text = msgspec.json.encode(bulletin).decode()
            if bulletin is not None and metadata.get("annotations", {}).get(names.BULLETIN) != text:
                patch = {"metadata": {"annotations": {names.BULLETIN: text}}}
                await self._client.request("PATCH", path, body=patch, content_type=MERGE)
            return self._anchor

    async def _get_or_create(self, path: str, body: Manifest) -> Manifest:
        try:
            return await self._client.json("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
        if path.endswith(names.EXPIRY_JOB):
            self._job = None
        return await self._client.json("POST", path.rpartition("/")[0], body=body)

    def _new_job(self) -> Manifest:
        pod = pause_spec(NOTHING, Shape(Placement(), PLACEHOLDER_CLASS), self._settings) | {"restartPolicy": "Never"}
        spec = {
            "completions": 0,
            "ttlSecondsAfterFinished": int(self._settings.claim_expiry),
            "template": {"spec": pod},
        }
        return {"metadata": {"name": names.EXPIRY_JOB, "labels": names.OURS}, "spec": spec}


async def read_bulletin(client: Client, namespace: str) -> Bulletin | None:
    """The last leader's bulletin, or `None` if reserver has never led here."""
    try:
        lease = await client.json("GET", f"{names.leases(namespace)}/{names.ANCHOR_LEASE}")
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    text = lease["metadata"].get("annotations", {}).get(names.BULLETIN)
    try:
        return msgspec.json.decode(text, type=Bulletin) if text else None
    except msgspec.DecodeError as error:
        raise KubeError(f"the bulletin on Lease {names.ANCHOR_LEASE} cannot be read: {error}") from error


def _completion(job: Manifest) -> float | None:
    for condition in job.get("status", {}).get("conditions", ()):
        if condition["type"] == "Complete" and condition["status"] == "True":
            return datetime.fromisoformat(condition["lastTransitionTime"]).timestamp()
    return None
