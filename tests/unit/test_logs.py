"""Users' text can neither forge nor flood a log line."""

import json
import logging
import sys

import pytest

from reserver.report.logs import LineFormatter

HOSTILE = 'a\n{"level": "error"}\x1b[2J\u2028\x9b'


def line(as_json, **fields):
    return LineFormatter(as_json).format(logging.makeLogRecord({"msg": "wrote", "levelname": "INFO", **fields}))


@pytest.mark.parametrize("as_json", [True, False])
def test_control_characters_are_escaped(as_json):
    assert line(as_json, pod=HOSTILE).isprintable()
    assert line(as_json, msg=HOSTILE).isprintable()


def test_fields_keep_their_values():
    found = json.loads(line(True, pod=HOSTILE, count=3))
    assert found | {"time": ""} == {"time": "", "level": "info", "message": "wrote", "pod": HOSTILE, "count": 3}


def test_a_huge_field_is_cut_short():
    assert len(json.loads(line(True, error="x" * 1_000_000))["error"]) == 2000


def test_a_traceback_is_one_field():
    try:
        raise RuntimeError("broken")
    except RuntimeError:
        found = json.loads(line(True, exc_info=sys.exc_info()))
    assert found["traceback"].endswith("RuntimeError: broken")
