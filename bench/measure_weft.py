"""Compiles one program, times it from C++ and as a whole process, and checks its results."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from arrays import array_files, difference, load_arrays
from commands import CommandError, output_of
from records import parse_record
from results import Process, WeftCalls, WeftResult
from workload import Array, Case, Program, Workload

TOOLS = ("vmcompile", "vmrun", "weft_bench")


class WrongResultError(Exception):
    pass


@dataclass(frozen=True)
class WeftRunner:
    tools: Path
    # For vmcompile --target.
    target: str
    device: str
    workload: Workload
    case: Case
    inputs: Path
    expected: Sequence[Array]
    scratch: Path

    def measure(self, program: Program) -> WeftResult:
        defines = [f"--define={name}={self.case.sizes[size]}" for name, size in program.defines.items()]
        compiled = self.scratch / "program.weft"
        result = WeftResult(program.path.name)
        try:
            output_of(self.tools / "vmcompile", program.path, "-o", compiled, "--target", self.target, *defines)
            result.calls = self._time_calls(compiled, self.device)
            if self.device == "cuda":
                result.auto = self._time_calls(compiled, "auto")
            else:
                result.from_source = self._time_process(program.path, *defines)
                result.from_compiled = self._time_process(compiled)
        except (CommandError, WrongResultError) as error:
            return WeftResult(result.program, problem=str(error))
        return result

    def _time_calls(self, compiled: Path, device: str) -> WeftCalls:
        answer = self._run_checked(self.tools / "weft_bench", compiled, *array_files(self.inputs), "--device", device)
        return WeftCalls(**parse_record(answer))

    def _time_process(self, graph: Path, *options: str) -> Process:
        command: list[str | Path] = [self.tools / "vmrun", graph, *array_files(self.inputs), "--device=cpu", *options]
        # Checked apart, so that writing the results to disk is not timed.
        self._run_checked(*command)
        return Process(**parse_record(output_of(sys.executable, Path(__file__).with_name("time_process.py"), *command)))

    def _run_checked(self, *command: str | Path) -> str:
        folder = self.scratch / "results"
        shutil.rmtree(folder, ignore_errors=True)
        answer = output_of(*command, "--output", folder)
        problem = difference(self.workload, load_arrays(folder), self.expected)
        # Otherwise the kernel writes them back to disk during the next timing.
        shutil.rmtree(folder, ignore_errors=True)
        if problem:
            raise WrongResultError(problem)
        return answer
