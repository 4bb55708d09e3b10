"""The one way out for a leader's writes."""

from __future__ import annotations

from collections.abc import Callable

from reserver.kube.client import JSON, Client
from reserver.kube.errors import ApiError, NotLeading


class Fence:
    """Withholds a write unless the lead is still valid, and sends it once: after a 429 the decision would be old."""

    def __init__(self, client: Client, leading: Callable[[], bool]) -> None:
        self._client, self._leading = client, leading

    async def send(self, method: str, path: str, body: object, content_type: str = JSON) -> bytes:
        if not self._leading():
            raise NotLeading("the lease ran out")
        try:
            return await self._client.request(
                method, path, body=body, content_type=content_type, timeout=5, patient=False
            )
        except ApiError as error:
            if error.status == 422 and "metadata.uid" in str(error):
                raise ApiError(409, "Conflict", "the object was replaced by another of its name") from error
            raise
