"""Kubernetes quantities, such as `250m` and `1.5Gi`."""

from __future__ import annotations

import math
import re
from fractions import Fraction

from reserver.model.text import quote

_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:([KMGTPE]i)|[eE]([+-]?[0-9]{1,3})|([numkMGTPE]?))")
_LONGEST = 128
_LARGEST = 2**63 - 1


def parse_quantity(text: str) -> Fraction:
    """The exact value of a quantity. Raises `ValueError` for anything else."""
    found = _QUANTITY.fullmatch(text.strip()) if len(text) <= _LONGEST else None
    if found is None:
        raise ValueError(f"{quote(text)} is not a quantity such as 250m, 2 or 1Gi")
    number, binary, exponent, decimal = found.groups()
    if binary:
        return Fraction(number) * _BINARY[binary]
    return Fraction(number) * Fraction(10) ** (int(exponent) if exponent else _DECIMAL[decimal])


def to_amount(resource: str, value: Fraction) -> int:
    """The scheduler's integer for `value`: thousandths of a CPU, whole units of anything else, rounded up."""
    return min(math.ceil(value * 1000 if resource == "cpu" else value), _LARGEST)


def is_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def format_amount(resource: str, amount: int) -> str:
    """The shortest familiar quantity that parses back to exactly `amount`."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and is_bytes(resource):
        units = {**_BINARY, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
        spellings = [f"{amount // size}{suffix}" for suffix, size in units.items() if amount % size == 0]
        return min([*spellings, str(amount)], key=len)
    return str(amount)


def describe_amount(resource: str, amount: int) -> str:
    """`200m CPU`, `1Gi memory` or `2 pod slots`, for people. Odd byte counts are rounded up to a Mi."""
    if resource == "pods":
        return f"{amount} pod slot{'' if amount == 1 else 's'}"
    text = format_amount(resource, amount)
    if is_bytes(resource) and amount > 2**20 and len(text) > 6:
        text = f"{-(-amount // 2**20)}Mi"
    return f"{text} {'CPU' if resource == 'cpu' else resource}"
