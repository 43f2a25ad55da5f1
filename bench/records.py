"""Reads the JSON that child processes answer with."""

import json
from typing import Any

from results import Times
from timing import Timing


def typed(fields: dict[str, Any]) -> Any:
    return Timing(**fields) if "median_us" in fields else Times(**fields) if "call" in fields else fields


def parse_record(text: str) -> Any:
    return json.loads(text, object_hook=typed)
