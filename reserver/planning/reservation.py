"""What every kind of workload is reduced to, and what a pass makes of it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

import msgspec

from reserver.model.actions import Create, Shape, Step
from reserver.model.policy import Policy
from reserver.model.records import Hold, Node, Placement, Pod, Ref
from reserver.model.resources import Resources
from reserver.model.selectors import Record
from reserver.model.settings import Settings
from reserver.model.status import Notice, Status
from reserver.planning.budget import Budget
from reserver.planning.cluster import Cluster
from reserver.planning.timers import Timers

Key = str | Ref
"""What a pass is about: a node by name, or a workload."""


class Reservation(Record, frozen=True):
    """The room wanted for one owner on one node. A head has one for each node that it involves."""

    workload: Ref
    slot: str
    node: str
    share: Resources
    policy: Policy
    holders: tuple[Pod, ...] = ()
    incoming: bool = False
    """An owner is to land here."""
    spare: bool = False
    """A standby is wanted here."""
    owner: Pod | None = None
    """The owner that runs now, here or elsewhere."""
    leaving: tuple[Pod, ...] = ()
    """Owners whose room on this node is about to come free."""
    replacement: Pod | None = None
    placement: Placement | None = None
    """Where its pause pods may run. With `None` they are pinned to this node."""
    alert: bool = False
    """A replacement may arrive with no further warning, and must not find a running placeholder in its way."""
    tied: bool = False
    """The owner can run on no other node, so its room is kept even while this one is closed."""
    due: bool = True
    """Its controller should be creating the owner now, so that a long absence is a fault."""


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    statuses: list[Status] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    again_in: float = float("inf")
    also: set[Key] = field(default_factory=set)
    """Other keys that this pass made due."""


@dataclass
class Pass:
    """What one pass reads, and the plan that it fills."""

    key: Key
    cluster: Cluster
    settings: Settings
    timers: Timers
    budget: Budget
    plan: Plan = field(default_factory=Plan)
    _names: set[str] = field(default_factory=set)

    def create(self, hold: Hold, size: Resources, shape: Shape, claim: bool, owner: Node | None = None) -> Create:
        """Names are predictable, so that a pass on a stale view collides with its own earlier write."""
        stem = f"{hold.workload.name[:40].replace('.', '-').rstrip('-')}-{_digest(str(hold.workload), hold.slot)}"
        index = 0
        while (name := f"{stem}-{index}") in self._names or (self.settings.namespace, name) in self.cluster.pods:
            index += 1
        self._names.add(name)
        hold = msgspec.structs.replace(hold, shape=self.digest(shape), expires=claim)
        return Create(name, hold, size, shape, claim, owner)

    def digest(self, shape: Shape) -> str:
        """Three parts between dots: `basis(...)`, the placement without its tolerations, and those."""
        place = _digest(msgspec.structs.replace(shape.placement, tolerations=()), shape.windows)
        return f"{self.basis(shape.priority_class)}.{place}.{_digest(shape.placement.tolerations)}"

    def basis(self, priority_class: str) -> str:
        return _digest(priority_class, self.settings.pause_image, self.settings.pause_pull_secret)


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:12]
