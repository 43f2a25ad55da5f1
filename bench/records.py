"""Reads the JSON that child processes answer with."""

import json
from typing import Any

from timing import Timing


def parse_record(text: str) -> Any:
    return json.loads(text, object_hook=lambda fields: Timing(**fields) if "median_us" in fields else fields)
