"""One sandbox for all cluster tests, and a fresh scene on it for each."""

import os

import pytest

from reserver.sandbox.binaries import DEFAULT_VERSION
from reserver.sandbox.cluster import sandbox
from reserver.sandbox.scene import open_scene
from reserver.sandbox.view import describe

CONTROLLER_FLAGS = ("--lease-duration", "5")


class AllowedHarm:
    """Call it with pod attributes to excuse harm that a test causes on purpose: `allow_harm(node=control)`."""

    def __init__(self):
        self.excused = []

    def __call__(self, **fields):
        assert fields, "name the pods that may be harmed"
        self.excused.append(fields)

    def covers(self, pod):
        return any(all(getattr(pod, name) == value for name, value in fields.items()) for fields in self.excused)


@pytest.fixture(scope="session")
def kubernetes_version(request):
    return request.config.getoption("--kubernetes") or os.environ.get("RESERVER_TEST_KUBERNETES") or DEFAULT_VERSION


@pytest.fixture(scope="session")
async def cluster(kubernetes_version):
    async with sandbox(kubernetes_version) as cluster:
        await cluster.install()
        yield cluster


@pytest.fixture
def allow_harm():
    return AllowedHarm()


@pytest.fixture
async def scene(cluster, allow_harm):
    """Fails the test if a user's pod was preempted or rejected, or a controller logged a traceback."""
    async with open_scene(cluster, "test", CONTROLLER_FLAGS) as scene:
        yield scene
        last_pods = describe(scene.everything())
    problems = [f"{h.kind}: {h.pod!r}: {h.detail}" for h in scene.harm() if not allow_harm.covers(h.pod)]
    problems += [f"{c.process.name} logged a traceback" for c in scene.controllers if "Traceback (most" in c.log()]
    if problems:
        pytest.fail("\n".join([*problems, last_pods, *(c.log(80) for c in scene.controllers)]), pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    scene = getattr(item, "funcargs", {}).get("scene")
    if report.failed and call.when == "call" and scene:
        report.sections.append(("pods", describe(scene.everything())))
        report.sections += [(f"log of {c.process.name}", c.log(80)) for c in scene.controllers]
    return report
