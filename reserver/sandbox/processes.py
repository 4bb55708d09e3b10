"""Child processes and a scratch directory that cannot outlive this process, however it ends."""

from __future__ import annotations

import asyncio
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from reserver.sandbox.errors import WaitTimeout

# The guard leads the children's process group and reads a pipe that only this process can write to. The kernel closes
# the pipe even after SIGKILL. The guard then forks out of the group, kills the group and removes the directory.
_GUARD = """
import os, shutil, signal, sys, time
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
sys.stdin.buffer.read()
group = os.getpgrp()
if os.fork():
    os.wait()
else:
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    for attempt in range(50):
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        if not os.path.exists(sys.argv[1]):
            break
        time.sleep(0.1)
"""

_handed_out: set[int] = set()


def free_port() -> int:
    """A free loopback port below the ephemeral range, where no outgoing connection takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port


class Process:
    """One child, whose output goes to `log_path`."""

    def __init__(self, name: str, child: subprocess.Popen[bytes], log_path: Path) -> None:
        self.name = name
        self.pid = child.pid
        self.log_path = log_path
        self._child = child

    @property
    def returncode(self) -> int | None:
        """None while it runs."""
        return self._child.poll()

    def log(self, last: int | None = None) -> str:
        """All its output, or the last lines."""
        text = self.log_path.read_text(errors="replace")
        return text if last is None else "\n".join(text.splitlines()[-last:])

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    async def wait(self, timeout: float = 20) -> int:
        deadline = time.monotonic() + timeout
        while (code := self.returncode) is None:
            if time.monotonic() > deadline:
                raise WaitTimeout(f"{self.name} still runs after {timeout:g} s\n{self.log(20)}")
            await asyncio.sleep(0.01)
        return code

    def kill(self) -> None:
        """End it at once, and reap it."""
        self._child.kill()
        self._child.wait()


class ProcessGroup:
    """Owns children and a private directory. Ctrl-C reaches only this process, which then ends them."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="reserver-sandbox-"))
        self.processes: list[Process] = []
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD, str(self.directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.id = self._guard.pid

    def spawn(self, name: str, command: Sequence[str], env: Mapping[str, str]) -> Process:
        """Start `command` with exactly `env`. Children of one name append to one log."""
        log_path = self.directory / f"{name}.log"
        with log_path.open("ab") as log:
            child = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=self.id
            )
        self.processes.append(Process(name, child, log_path))
        return self.processes[-1]

    def close(self) -> None:
        """End every child and remove the directory. It never yields, so a cancellation cannot cut it short."""
        for process in reversed(self.processes):
            process.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
        if self._guard.returncode is None:
            self._guard.communicate()
