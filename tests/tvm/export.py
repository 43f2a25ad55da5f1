#!/usr/bin/env python3
"""Writes cases with TVM's results to a folder, so that run_exported.py can run them where there is no TVM."""

import argparse
import re
import sys
from pathlib import Path

from case import all_cases
from forms import export


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--quick", action="store_true", help="one case for each operator")
    parser.add_argument("--match", default="", metavar="REGEX", help="only the cases whose names match")
    options = parser.parse_args()
    failed = False
    for name, case in all_cases(options.quick).items():
        try:
            if re.search(options.match, name):
                export(case, options.folder / name)
        except Exception as error:  # TVM raises many kinds, and the other cases are still of use.
            print(f"{name}: {case.program}: {str(error)[:300]}", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
