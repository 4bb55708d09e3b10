"""The installer's caps on held room.

A reservation counts as one share however many pods it has, so a cap never stops a hand-over half way.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import reduce
from operator import or_

from reserver.model.quantity import describe_amount
from reserver.model.records import Ref
from reserver.model.resources import NOTHING, Resources
from reserver.model.settings import Settings

Slot = tuple[Ref, str]

RECHECK = 10.0
"""Seconds after which what a cap refused is planned again."""


class Budget:
    def __init__(self, settings: Settings) -> None:
        self._namespace_cap = settings.namespace_cap
        self._total_cap = settings.total_cap
        self.capped = bool(self._namespace_cap or self._total_cap)
        self._by_key: dict[Hashable, set[Slot]] = {}
        self._by_slot: dict[Slot, dict[Hashable, Resources]] = {}
        self._by_namespace: dict[str, Resources] = {}
        self._total = NOTHING

    def refusal(self, slot: Slot, size: Resources) -> str:
        """Why `slot` may not grow to `size`, or nothing."""
        if not self.capped:
            return ""
        more = size.beyond(self._size(slot))
        namespace = slot[0].namespace
        return _excess(
            more, self._by_namespace.get(namespace, NOTHING), self._namespace_cap, f"namespace {namespace}"
        ) or _excess(more, self._total, self._total_cap, "the cluster")

    def charge(self, key: Hashable, slot: Slot, size: Resources) -> None:
        """Record what the pass over `key` holds for `slot`, in place of what it held."""
        if not self.capped:
            return
        before = self._size(slot)
        parts, slots = self._by_slot.setdefault(slot, {}), self._by_key.setdefault(key, set())
        if size:
            parts[key] = size
            slots.add(slot)
        else:
            parts.pop(key, None)
            slots.discard(slot)
        if not parts:
            del self._by_slot[slot]
        if not slots:
            del self._by_key[key]
        change = self._size(slot) - before
        self._total += change
        namespace = slot[0].namespace
        if remaining := self._by_namespace.pop(namespace, NOTHING) + change:
            self._by_namespace[namespace] = remaining

    def retain(self, key: Hashable, slots: set[Slot]) -> None:
        """Release whatever else was charged to `key`."""
        for slot in self._by_key.get(key, set()) - slots:
            self.charge(key, slot, NOTHING)

    def _size(self, slot: Slot) -> Resources:
        return reduce(or_, self._by_slot.get(slot, {}).values(), NOTHING)


def _excess(more: Resources, held: Resources, cap: Mapping[str, int], scope: str) -> str:
    for name, limit in cap.items():
        if more[name] and held[name] + more[name] > limit:
            return f"it would pass reserver's cap of {describe_amount(name, limit)} for {scope}"
    return ""
