"""A hand-over that a test can stop in the middle, to let something go wrong there."""

from dataclasses import dataclass

from reserver.sandbox import manifests as m
from reserver.sandbox.load import Backlog
from reserver.sandbox.pod import Pod
from reserver.sandbox.scene import Scene
from tests.cluster.steps import settled

FOREVER = 3600


@dataclass
class HandOver:
    """A DaemonSet on a full node of its own. Its pod, once deleted, runs until `let_go`."""

    scene: Scene
    name: str
    mode: str
    node: str
    owner: Pod
    backlog: Backlog

    @classmethod
    async def prepare(cls, scene, name, mode="standby", backlog=2, **options):
        node = await scene.add_node(name, cpu="3")
        options |= {"grace": FOREVER, "stop_seconds": FOREVER}
        await scene.apply(m.daemonset(name, cpu="1", node=node, reserve=mode, **options))
        [owner] = await scene.running(name)
        # The newest replica may be a follower, which reports no states.
        await (scene.standby(name) if mode == "standby" else settled(scene, name, mode))
        return cls(scene, name, mode, node, owner, await scene.fill(node, backlog=backlog, size="1"))

    def claims(self):
        return self.scene.held(self.name, gated=True, nominated=self.node)

    async def claimed(self):
        """Wait until claims, and nothing else, hold all of the reservation's room."""
        shares = 2 if self.mode == "standby" else 1
        await self.scene.until(
            lambda: len(self.claims()) == len(self.scene.held(self.name)) == shares, f"the claims of {self.name}"
        )
        return self.claims()

    async def begin(self):
        await self.scene.delete(self.owner)
        return await self.claimed()

    def let_go(self):
        self.scene.cluster.kubelets.complete(self.owner)

    async def replaced(self, timeout=30):
        def replacements():
            return [pod for pod in self.scene.pods(self.name, running=True) if pod.uid != self.owner.uid]

        [self.owner] = await self.scene.until(replacements, f"the replacement of {self.name}", timeout)

    async def kept(self, timeout=30):
        """Wait for the end, and check that nothing was lost and nothing is left over."""
        await self.replaced(timeout)

        def at_rest():
            held = self.scene.held(self.name)
            owners = [[owner["kind"] for owner in pod.raw["metadata"]["ownerReferences"]] for pod in held]
            return owners == ([["Node"]] if self.mode == "standby" else []) and all(pod.running for pod in held)

        await self.scene.until(at_rest, f"the hand-over of {self.name} to end")
        assert not self.backlog.landed()

    async def finish(self, timeout=30):
        self.let_go()
        await self.kept(timeout)

    async def run(self):
        await self.begin()
        await self.finish()
