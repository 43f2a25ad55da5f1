"""Times Weft and the installed peers, checks every result against NumPy, and prints Markdown tables.

The exit status is 1 if Weft failed or gave a wrong result. A missed goal only shows in the table.
"""

import argparse
import importlib.util
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

if importlib.util.find_spec("numpy") is None:
    sys.exit("The benchmarks need NumPy. `make bench` installs it, with the peers, in .venv.")

import numpy as np

from arrays import save_arrays
from machine import compile_target, describe_machine
from measure_peer import measure_peer
from measure_weft import TOOLS, WeftRunner
from peers import PEERS
from report import markdown
from results import CaseResult, Run
from workload import ROOT, Case, Program, Workload, load_workload, workload_names


def parse_options() -> argparse.Namespace:
    cases = [(name, case) for name in workload_names() for case in load_workload(name).cases]
    names = [*workload_names(), *(f"{name}/{case.name}" for name, case in cases)]
    peers = [peer.name for peer in PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", nargs="+", choices=("cpu", "cuda"), default=["cpu"], help="one or both; default: cpu")
    add("--build", type=Path, default=ROOT / "build", metavar="DIR", help="the folder that holds bin/ and lib/")
    add("--only", nargs="+", action="extend", choices=names, metavar="NAME", help=f"any of: {', '.join(names)}")
    add("--peers", nargs="*", choices=peers, default=peers, help="default: all that are installed")
    add("--json", nargs="?", const="-", metavar="FILE", help="print JSON instead, or also write it to FILE")
    add(
        "--graph",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="one more script of the chosen workload; it gets the same --define options, "
        "or runs only the first case if it names none of them",
    )
    options = parser.parse_args()
    chosen = set(options.only or names)
    options.cases = [(name, case) for name, case in cases if {name, f"{name}/{case.name}"} & chosen]
    options.tools = options.build.resolve() / "bin"
    if options.graph and len({name for name, _ in options.cases}) > 1:
        parser.error("--graph needs --only, to say which workload it computes")
    for path in options.graph:
        if not path.is_file():
            parser.error(f"--graph: {path} is not a file")
    for tool in TOOLS:
        if not (options.tools / tool).is_file():
            parser.error(f"{options.tools / tool} is missing: run `make build`, or give --build")
    return options


def extra_programs(paths: list[Path], workload: Workload, case: Case) -> list[Program]:
    defines = {name: size for program in workload.programs for name, size in program.defines.items()}
    programs = [Program(path, {n: size for n, size in defines.items() if n in path.read_text()}) for path in paths]
    return [program for program in programs if program.defines or case is workload.cases[0]]


def measure_case(options: argparse.Namespace, name: str, case: Case, device: str, scratch: Path) -> CaseResult:
    workload = load_workload(name)
    inputs = workload.inputs(np.random.default_rng(0), case.sizes)
    expected = workload.numpy_form(*inputs)
    folder = scratch / "inputs"
    save_arrays(folder, inputs)
    result = CaseResult(f"{name}/{case.name}", case.sizes, device, sum(array.nbytes for array in (*inputs, *expected)))

    runner = WeftRunner(options.tools, compile_target(device), device, workload, case, folder, expected, scratch)
    for program in (*workload.programs, *extra_programs(options.graph, workload, case)):
        print(f"{result.name} on {device}: Weft, {program.path.name}", file=sys.stderr)
        result.weft.append(runner.measure(program))
    for peer in PEERS:
        if peer.name in options.peers and peer.installed and device in peer.devices:
            print(f"{result.name} on {device}: {peer.name}", file=sys.stderr)
            result.peers += measure_peer(peer, name, case.name, device, folder)
    result.verdicts = [goal.judge(result, weft) for goal in case.goals if goal.device == device for weft in result.weft]
    return result


def main() -> int:
    options = parse_options()
    run = Run(describe_machine(options.tools), [])
    for device in options.device:
        for name, case in options.cases:
            with tempfile.TemporaryDirectory(prefix="weft-bench-") as scratch:
                run.cases.append(measure_case(options, name, case, device, Path(scratch)))
    as_json = json.dumps(asdict(run), indent=2)
    print(as_json if options.json == "-" else markdown(run))
    if options.json not in (None, "-"):
        Path(options.json).write_text(as_json + "\n")
    return int(any(weft.problem for case in run.cases for weft in case.weft))


if __name__ == "__main__":
    sys.exit(main())
