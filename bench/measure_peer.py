"""Runs a peer in a process of its own, so that no other's threads, memory or crash can affect it."""

import os
import sys
from pathlib import Path

from commands import CommandError, output_of
from peers import Peer
from records import parse_record
from results import PeerResult

# Some hosts set these, which keeps OpenBLAS from choosing its best kernels.
SLOWING_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def measure_peer(peer: Peer, workload: str, case: str, device: str, inputs: Path) -> list[PeerResult]:
    env = {name: value for name, value in os.environ.items() if name not in SLOWING_VARIABLES}
    # By default JAX takes most of the GPU's memory, which fails on a shared one.
    env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    answer = inputs.with_name("answer.json")
    script = Path(__file__).with_name("peer_process.py")
    try:
        output_of(sys.executable, script, peer.name, workload, case, device, inputs, answer, env=env)
    except CommandError as error:
        return [PeerResult(peer.name, problem=str(error))]
    return [PeerResult(**fields) for fields in parse_record(answer.read_text())]
