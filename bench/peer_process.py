"""Checks and times one peer on one case: peer_process.py PEER WORKLOAD CASE DEVICE INPUT_FOLDER ANSWER_FILE"""

import importlib
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from arrays import difference, load_arrays
from peers import PEERS, FormFinder, Job, Prepared
from results import PeerResult
from timing import time_calls
from workload import load_workload


def measure(peer: str, form: str, prepare: Callable[[], Prepared], job: Job) -> PeerResult:
    try:
        ready = prepare()
        found = [ready.to_numpy(result) for result in ready.call_and_wait()]
        if problem := difference(job.workload, found, job.workload.numpy_form(*job.inputs)):
            return PeerResult(peer, form, problem=problem)
        del found
        return PeerResult(
            peer, form, time_calls(ready.call_and_wait), ready.device_time() if ready.device_time else None
        )
    except Exception as error:  # noqa: BLE001 - whatever a peer raises belongs in the report
        return PeerResult(peer, form, problem=f"{type(error).__name__}: {' '.join(str(error).split())[:200]}")


def main() -> None:
    peer, workload_name, case, device, inputs, answer = sys.argv[1:]
    module, function = next(known.finder for known in PEERS if known.name == peer).split(":")
    find_forms: FormFinder = getattr(importlib.import_module(f"peers.{module}"), function)
    workload = load_workload(workload_name)
    job = Job(workload, workload.case(case), load_arrays(Path(inputs)), device)
    forms = find_forms(job)
    results = [measure(peer, name if len(forms) > 1 else "", prepare, job) for name, prepare in forms.items()]
    # Not on stdout, which frameworks print to.
    Path(answer).write_text(json.dumps([asdict(result) for result in results]))


if __name__ == "__main__":
    main()
