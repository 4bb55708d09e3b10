"""What a scenario shows and measures."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum


class Way(Enum):
    STOCK = "stock Kubernetes"
    PRIORITY = "priority alone"
    RESERVER = "reserver"


class Use(Enum):
    """What a part of a node is used for, in the order in which it is drawn."""

    OWNER = "the pod"
    PLACEHOLDER = "placeholder"
    CLAIM = "claim"
    BACKLOG = "batch that waited"
    BATCH = "batch"
    FREE = "free"


@dataclass(frozen=True)
class Room:
    """One node at one moment. `uses` is in millicores, and `waiting` counts the batch pods that want this node."""

    uses: Counter[Use]
    waiting: int
    cordoned: bool


@dataclass
class Trial:
    """One disruption. The rooms are by node. `kept` is None until the outcome is known."""

    action: str
    before: dict[str, Room]
    after: dict[str, Room] = field(default_factory=dict)
    kept: bool | None = None
    verdict: str = ""
    preempted: int = 0
    rejected: int = 0
    bind_seconds: float | None = None


@dataclass
class Record:
    """The trials of one way. `look` gives the nodes as they are now, while the way is being tried."""

    way: Way
    trials: list[Trial] = field(default_factory=list)
    look: Callable[[], dict[str, Room]] | None = None

    @property
    def kept(self) -> int:
        return sum(bool(trial.kept) for trial in self.trials)

    @property
    def preempted(self) -> int:
        return sum(trial.preempted for trial in self.trials)

    @property
    def rejected(self) -> int:
        return sum(trial.rejected for trial in self.trials)

    @property
    def flawless(self) -> bool:
        return self.kept == len(self.trials) and not self.preempted and not self.rejected

    @property
    def median_bind_seconds(self) -> float | None:
        """Over the pods that were bound. None if none was."""
        times = [trial.bind_seconds for trial in self.trials if trial.bind_seconds is not None]
        return statistics.median(times) if times else None
