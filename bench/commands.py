"""Runs another program."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

TIMEOUT_S = 900


class CommandError(Exception):
    """Its message is one line, so that it fits in a report."""


def output_of(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT_S, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CommandError(str(error)) from error
    if done.returncode != 0:
        ending = f"signal {-done.returncode}" if done.returncode < 0 else f"exit status {done.returncode}"
        last_words = " ".join(" ".join(done.stderr.strip().splitlines()[-3:]).split())
        raise CommandError(f"{last_words} ({ending})".lstrip())
    return done.stdout
