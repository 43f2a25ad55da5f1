"""Runs another program."""

import subprocess
from pathlib import Path

TIMEOUT_S = 120


class CommandError(Exception):
    """Its message is one line, so that it fits in a report."""


class CrashError(CommandError):
    """A signal ended the program."""


def one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def last_words(log: str, status: int) -> str:
    ending = f"signal {-status}" if status < 0 else f"exit status {status}"
    return " ".join([*" ".join(log.strip().splitlines()[-3:]).split(), f"({ending})"])


def output_of(*command: str | Path) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise CommandError(f"{Path(command[0]).name} took more than {TIMEOUT_S} s") from error
    except OSError as error:
        raise CommandError(str(error)) from error
    if done.returncode != 0:
        raise (CrashError if done.returncode < 0 else CommandError)(last_words(done.stderr, done.returncode))
    return done.stdout
