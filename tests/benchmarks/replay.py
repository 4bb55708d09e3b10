"""Memory, start-up and event throughput at 5,000 nodes and 150,000 pods, beside two peers at smaller sizes."""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from reserver.sandbox.credentials import write_kubeconfig
from tests.benchmarks.common import save, say, verdicts
from tests.benchmarks.recording import RECORDING, record

ROUNDS = 3
"""The two sizes take turns, because the machine's speed drifts."""


@contextmanager
def serving(nodes):
    command = [sys.executable, "-m", "tests.benchmarks.replay_server", str(nodes)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server, tempfile.TemporaryDirectory() as directory:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            yield write_kubeconfig(Path(directory) / "kubeconfig", {"server": url}, {"token": "none"}), url
        finally:
            server.kill()


def measure(subject, kubeconfig, url):
    command = [sys.executable, "-m", "tests.benchmarks.subjects", subject, str(kubeconfig), url, str(time.time())]
    figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=900).stdout)
    say(f"{subject}: {figures}")
    return figures


def summary(runs):
    """The worst peak and stall of the runs, and the median of each other figure."""
    figures = {name: median(run[name] for run in runs) for name in runs[0] if name not in ("states", "stall_ms")}
    stalls = [stall for run in runs for stall in run["stall_ms"].values()]
    return figures | {"peak_mib": max(run["peak_mib"] for run in runs), "stall_ms": max(stalls)}


def judge(full, tenth, models, kopf):
    def ratios(peer):
        return peer["cpu_us_per_pod"] / tenth["cpu_us_per_pod"], peer["bytes_per_pod"] / tenth["bytes_per_pod"]

    stall = full["stall_ms"]
    growth = [full[name] / tenth[name] for name in ("cpu_us_per_pod", "bytes_per_pod", "cpu_us_per_event")]
    return verdicts(
        [
            ("peak memory", f"{full['peak_mib']:.0f} MiB", "300 MiB", full["peak_mib"] <= 300),
            ("start to synced", f"{full['synced_seconds']:.1f} s", "20 s", full["synced_seconds"] <= 20),
            ("pod events a second", f"{full['events_per_second']:.0f}", "10,000", full["events_per_second"] >= 10_000),
            (
                "CPU and memory below a model cache's",
                "{:.1f}x, {:.1f}x".format(*ratios(models)),
                "10x",
                min(ratios(models)) >= 10,
            ),
            (
                "CPU and memory below a kopf index's",
                "{:.1f}x, {:.1f}x".format(*ratios(kopf)),
                "1x",
                min(ratios(kopf)) > 1,
            ),
            (
                "at ten times the size, CPU and memory a pod, and CPU an event",
                "{:.2f}x, {:.2f}x, {:.2f}x".format(*growth),
                "1x, within a tenth",
                max(growth) <= 1.1,
            ),
            ("longest stall", f"{stall:.0f} ms", "100 ms", stall <= 100),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    nodes = parser.parse_args().nodes
    if not RECORDING.exists():
        asyncio.run(record())
    results = {}
    with serving(nodes // 100) as server:
        results["kopf"] = measure("kopf", *server)
    with serving(nodes // 10) as server:
        results["models"] = measure("models", *server)
    runs = {"tenth": [], "full": []}
    for _ in range(ROUNDS):
        for name, size in (("tenth", nodes // 10), ("full", nodes)):
            with serving(size) as server:
                runs[name].append(measure("reserver", *server))
    results |= {name: summary(each) for name, each in runs.items()}
    save("replay", results)
    return 0 if judge(**results) else 1


if __name__ == "__main__":
    sys.exit(main())
