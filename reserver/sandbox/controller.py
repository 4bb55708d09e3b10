"""`reserver run` as a local process, observed only through its endpoints and its log."""

from __future__ import annotations

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from reserver.sandbox.errors import SandboxError, WaitTimeout
from reserver.sandbox.processes import Process


class Metrics:
    """One scrape."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def value(self, metric: str, /, **labels: str) -> float:
        """The sum of the series of `metric` that carry `labels`; 0 if there are none."""
        return sum(s.value for s in self.samples if s.name == metric and labels.items() <= s.labels.items())

    def states(self, **labels: str) -> dict[str, int]:
        """Reservations by state, leaving out empty states: `states(name="agent") == {"Held": 2}`."""
        metric = "reserver_reservations"
        states = sorted({sample.labels["state"] for sample in self.samples if sample.name == metric})
        return {state: count for state in states if (count := int(self.value(metric, state=state, **labels)))}


class Controller:
    """One replica."""

    def __init__(self, process: Process, port: int) -> None:
        self.process = process
        self.url = f"http://127.0.0.1:{port}"

    def log(self, last: int | None = None) -> str:
        return self.process.log(last)

    async def get(self, path: str) -> tuple[int, str]:
        """The status and body of an endpoint. The status is 0 if nothing answers."""
        try:
            async with aiohttp.request("GET", self.url + path, timeout=aiohttp.ClientTimeout(total=5)) as reply:
                return reply.status, await reply.text()
        except (aiohttp.ClientError, TimeoutError):
            return 0, ""

    async def metrics(self) -> Metrics:
        status, text = await self.get("/metrics")
        if status != 200:
            raise SandboxError(f"{self.process.name} serves no metrics (status {status})\n{self.log(20)}")
        return Metrics(text)

    async def leading(self) -> bool:
        status, text = await self.get("/metrics")
        return status == 200 and Metrics(text).value("reserver_leader") == 1

    async def wait_ready(self, timeout: float = 60) -> None:
        async def ready() -> bool:
            return (await self.get("/readyz"))[0] == 200

        await self._poll(ready, "be ready", timeout)

    async def wait_leader(self, timeout: float = 60) -> None:
        await self._poll(self.leading, "lead", timeout)

    async def until(self, predicate: Callable[[Metrics], object], what: str, timeout: float = 30) -> Metrics:
        """The first scrape that satisfies `predicate`."""
        scrape = Metrics("")

        async def satisfied() -> bool:
            nonlocal scrape
            scrape = await self.metrics()
            return bool(predicate(scrape))

        try:
            await self._poll(satisfied, f"report {what}", timeout)
        except WaitTimeout as error:
            raise WaitTimeout(f"{error}\nreservations: {scrape.states()}") from None
        return scrape

    async def terminate(self, timeout: float = 20) -> int:
        """Send SIGTERM, and return the exit status."""
        self.process.send(signal.SIGTERM)
        self.resume()
        return await self.process.wait(timeout)

    def kill(self) -> None:
        self.process.kill()

    def pause(self) -> None:
        self.process.send(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.send(signal.SIGCONT)

    async def _poll(self, check: Callable[[], Awaitable[bool]], what: str, timeout: float) -> None:
        deadline, name = time.monotonic() + timeout, self.process.name
        while not await check():
            if (code := self.process.returncode) is not None:
                raise SandboxError(f"{name} exited with status {code} before it could {what}\n{self.log(30)}")
            if time.monotonic() > deadline:
                raise WaitTimeout(f"waited {timeout:g} s for {name} to {what}\n{self.log(30)}")
            await asyncio.sleep(0.1)
