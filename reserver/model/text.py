"""Users' text, made safe to put in a message."""

from __future__ import annotations


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out so that no terminal acts on them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def quote(text: str) -> str:
    return f'"{printable(clip(text, 100))}"'
