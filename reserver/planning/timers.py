"""How long conditions have held. This is all that a pass remembers, and losing it only restarts the waits."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping


class Timers:
    """One pass's timers. A timer runs for as long as every pass asks about it, and is reset by one that does not."""

    def __init__(self, now: float, running: Mapping[Hashable, float] | None = None) -> None:
        self.now = now
        self.running: dict[Hashable, float] = {}
        self.again_in = math.inf
        """When the next pass is due, if no event comes first."""
        self._before = running or {}

    def elapsed(self, *condition: Hashable) -> float:
        return self.now - self.running.setdefault(condition, self._before.get(condition, self.now))

    def passed(self, seconds: float, *condition: Hashable) -> bool:
        return self.reached(self.now - self.elapsed(*condition) + seconds)

    def reached(self, moment: float) -> bool:
        if moment > self.now:
            self.recheck(moment - self.now)
        return moment <= self.now

    def window(self, on: float, off: float, *condition: Hashable) -> int:
        """Alternates between two periods: the number of the `on` period that is running, from 1, or 0 in between."""
        number, offset = divmod(self.elapsed(*condition), on + off)
        self.recheck(on - offset if offset < on else on + off - offset)
        return int(number) + 1 if offset < on else 0

    def recheck(self, seconds: float) -> None:
        self.again_in = min(self.again_in, max(seconds, 0.001))
