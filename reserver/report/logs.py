"""Logs are fixed messages with fields, one line each, so that users' text can never forge or break a line."""

from __future__ import annotations

import json
import logging
import sys
from datetime import UTC, datetime

from reserver.model.text import clip

_LONGEST_FIELD = 2000
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "taskName"}


class LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            key: value if isinstance(value, int | float) else clip(str(value), _LONGEST_FIELD)
            for key, value in vars(record).items()
            if key not in _BUILT_IN
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        level, message = record.levelname.lower(), record.getMessage()
        if self._as_json:
            return json.dumps({"time": when, "level": level, "message": message, **fields})
        pairs = "".join(f" {key}={json.dumps(value)}" for key, value in fields.items())
        return f"{when} {level:<7} {json.dumps(message)[1:-1]}{pairs}"


def configure(level: str, as_json: bool) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(LineFormatter(as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("reserver").setLevel(level.upper())
    logging.captureWarnings(True)
