"""Reads JSON that is nested too deeply for Python.

The API server allows 10,000 levels, in `managedFields` and in custom resources. One such object must not make a
whole list or watch unreadable.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_DEEPEST = 64
"""Far below any field that reserver reads."""
_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|([\[{])|([\]}])')


def decode_nested(decode: Callable[[bytes], T], data: bytes) -> T:
    """`decode(data)`. If that is too deep, its deepest parts are read as null."""
    try:
        return decode(data)
    except RecursionError:
        return decode(_cut(data))


def _cut(data: bytes) -> bytes:
    kept: list[bytes] = []
    depth = start = 0
    for token in _TOKEN.finditer(data):
        if token[1]:
            depth += 1
            if depth == _DEEPEST + 1:
                kept += data[start : token.start()], b"null"
        elif token[2]:
            depth -= 1
            if depth == _DEEPEST:
                start = token.end()
    if depth:
        raise ValueError("the JSON is incomplete")
    return b"".join([*kept, data[start:]])
