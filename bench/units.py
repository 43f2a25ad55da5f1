"""Numbers as the tables show them."""

import math


def number(value: float) -> str:
    """At least three significant digits, and no exponent."""
    if value == 0:
        return "0"
    decimals = max(0, 2 - math.floor(math.log10(abs(value))))
    return f"{value:,.{decimals}f}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f}"
