"""Prints the wall time and peak memory of a command, as JSON: time_process.py PROGRAM [ARGUMENT ...]

This is a small process of its own because Linux starts a child's peak memory at its parent's: here, about 13 MB.
"""

import json
import os
import resource
import sys
from dataclasses import asdict

from results import Process
from timing import time_calls


def run_once(command: list[str]) -> None:
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status = os.waitpid(os.posix_spawn(command[0], command, os.environ, file_actions=quiet), 0)
    if status != 0:
        sys.exit(f"{command[0]} ended with {os.waitstatus_to_exitcode(status)}")


def main() -> None:
    wall = time_calls(lambda: run_once(sys.argv[1:]), seconds=1)
    print(json.dumps(asdict(Process(wall, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024))))


if __name__ == "__main__":
    main()
