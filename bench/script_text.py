"""Variants of a script, made from its text so that they cannot drift from it."""

import re
from collections.abc import Mapping

from results import Sizes
from workload import Program


def with_constants(text: str, values: Mapping[str, str]) -> str:
    """Sets those of the top-level names that the script has."""
    for name, value in values.items():
        text = re.sub(rf"^{name} = .*$", f"{name} = {value}", text, flags=re.MULTILINE)
    return text


def with_symbolic_sizes(program: Program, sizes: Sizes) -> str:
    return with_constants(program.path.read_text(), {name: f'TypeVar("{name}")' for name in sizes})


def with_fixed_sizes(program: Program, sizes: Sizes) -> str:
    """What --define would make of it."""
    values = {name: repr(value) for name, value in program.definitions(sizes).items()}
    text = with_constants(program.path.read_text(), values)
    for name, value in values.items():
        text = text.replace(f'"{name}"', value)
    return text
