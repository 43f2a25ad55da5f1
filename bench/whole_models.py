"""Times whole networks on the CPU beside ONNX Runtime and TVM, and what it takes to compile and start one."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from commands import CommandError, output_of
from machine import describe_cpu, version_of
from networks import NETWORKS, Inputs, exported
from report import table
from units import megabytes, number

# Each network with its number of tokens, which for the decoder are those in its cache.
CASES = [
    *((name, 0) for name in ("resnet18", "resnet50", "mobilenet", "vit")),
    *(("minilm", 16), ("minilm", 128), ("bert", 128), ("gpt2", 128)),
]
PARTS = ("speed", "fixed", "callers", "start", "halves", "tvm")
ROUNDS = 7
# Long enough for the threads of the system before to stop spinning.
PAUSE_S = 0.1
TOLERANCE = 1e-4
HALF_TOLERANCE = 2e-2
HERE = Path(__file__).parent


@dataclass
class Entrant:
    system: str
    file: Path
    times: list[float] = field(default_factory=list)
    seconds: float = 0
    peak_bytes: int = 0

    def milliseconds(self, percentile: float = 50) -> float:
        return float(np.percentile(self.times, percentile)) * 1e3


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self._tools = options.build / "bin"
        self._target = options.target
        self._seconds = options.seconds
        self._folder = folder
        self._cases = [case for case in CASES if not options.networks or case[0] in options.networks]

    def _compile_command(self, name: str, file: Path) -> list[str | Path]:
        return [self._tools / "vmcompile", exported(name), "-o", file, "--target", self._target, "--no-cache"]

    def _weft(self, name: str, variant: str = "model", *options: str) -> Entrant:
        file = self._folder / f"{variant}.weft"
        output_of(*self._compile_command(name, file), *options)
        return Entrant("Weft", file)

    def _race(
        self, entrants: Sequence[Entrant], requests: list[Inputs], callers: int = 1, tolerance: float = TOLERANCE
    ) -> None:
        """They take turns, so that a slow spell falls on all. Each must give the last one's results."""
        inputs = self._folder / "inputs.npz"
        arrays = {f"{i} {name}": array for i, each in enumerate(requests) for name, array in each.items()}
        np.savez(inputs, allow_pickle=False, **arrays)
        results = [self._folder / f"results{i}.npz" for i in range(len(entrants))]
        with ExitStack() as stack:
            processes = []
            for entrant, file in zip(entrants, results, strict=True):
                command: list[str | Path] = [sys.executable, HERE / "model_process.py", entrant.system]
                command += [entrant.file, inputs, file]
                pipe = subprocess.PIPE
                processes.append(stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe)))
            for round_number in range(1 + ROUNDS):
                for entrant, process in zip(entrants, processes, strict=True):
                    assert process.stdin and process.stdout
                    os.write(process.stdin.fileno(), f"[{callers}, {self._seconds / ROUNDS}]\n".encode())
                    if not (line := process.stdout.readline()):
                        raise CommandError(f"{entrant.system} failed")
                    answer = json.loads(line)
                    if round_number > 0:
                        entrant.times += answer["times"]
                        entrant.seconds += answer["seconds"]
                        entrant.peak_bytes = answer["peak_bytes"]
                    time.sleep(PAUSE_S)
        for file in results[:-1]:
            for found, expected in zip(np.load(file).values(), np.load(results[-1]).values(), strict=True):
                np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.ptp(expected))

    def speed(self) -> Iterator[str]:
        rows = []
        speeds = []
        for name, length in self._cases:
            ours, peer = both = self._weft(name), Entrant("ONNX Runtime", exported(name))
            self._race(both, [NETWORKS[name].inputs(1, length)])
            speeds.append(peer.milliseconds() / ours.milliseconds())
            times = [number(each.milliseconds()) for each in both]
            rows.append([title(name, length), *times, f"{speeds[-1]:.2f}", *(megabytes(e.peak_bytes) for e in both)])
        yield table(["", "Weft, ms", "ONNX Runtime, ms", "Speed", "Weft, peak MB", "ONNX Runtime, peak MB"], rows)
        yield f"Geometric mean {statistics.geometric_mean(speeds):.2f}, least {min(speeds):.2f}"

    def tvm(self) -> Iterator[str]:
        rows = []
        for name, length in self._cases:
            ours, peer = both = self._weft(name), Entrant("TVM", exported(name))
            try:
                self._race(both, [NETWORKS[name].inputs(1, length)])
            except (CommandError, BrokenPipeError) as error:
                rows.append([title(name, length), "", str(error), ""])
                continue
            times = [each.milliseconds() for each in both]
            rows.append([title(name, length), *map(number, [*times, peer.milliseconds() / ours.milliseconds()])])
        yield table(["", "Weft, ms", "TVM, ms", "Speed"], rows)

    def fixed(self) -> Iterator[str]:
        rows = []
        for name, length in self._cases:
            inputs = NETWORKS[name].inputs(1, length)
            shapes = [f"--define={key}={'x'.join(map(str, array.shape))}" for key, array in inputs.items()]
            both = self._weft(name), self._weft(name, "fixed", *shapes)
            self._race(both, [inputs])
            symbolic, fixed = (each.milliseconds() for each in both)
            rows.append([title(name, length), number(symbolic), number(fixed), f"{symbolic / fixed:.2f}"])
        yield table(["", "Symbolic sizes, ms", "Fixed sizes, ms", "Ratio"], rows)

    def halves(self) -> Iterator[str]:
        """Errors are against float32, as a share of the first result's range."""
        import torch

        rows = []
        for name, length in self._cases:
            inputs = NETWORKS[name].inputs(1, length)
            both = self._weft(name, "half", "--precision=float16"), self._weft(name)
            self._race(both, [inputs], tolerance=HALF_TOLERANCE)
            ours, exact = (np.load(self._folder / f"results{i}.npz")["arr_0"] for i in range(2))
            tensors = (torch.from_numpy(array) for array in inputs.values())
            with torch.no_grad():
                theirs = NETWORKS[name].load().half()(*(x.half() if x.is_floating_point() else x for x in tensors))
            found = ours, (theirs[0] if isinstance(theirs, tuple) else theirs).numpy()
            errors = [f"{np.abs(each - exact).max() / np.ptp(exact):.1e}" for each in found]
            rows.append([title(name, length), *(number(each.milliseconds()) for each in both), *errors])
        yield table(["", "float16, ms", "float32, ms", "Error", "PyTorch's error"], rows)

    def callers(self) -> Iterator[str]:
        requests = [NETWORKS["minilm"].inputs(1, int(n)) for n in np.random.default_rng(0).integers(4, 129, 32)]
        file = self._weft("minilm").file
        rows = []
        for callers in (1, 8, 32):
            both = Entrant("Weft", file), Entrant("ONNX Runtime", exported("minilm"))
            self._race(both, requests, callers)
            rates = [number(len(each.times) / each.seconds) for each in both]
            rows.append([str(callers), *rates, *(number(each.milliseconds(99)) for each in both)])
        yield table(["MiniLM's callers", "Weft, calls/s", "ONNX Runtime", "Weft, 99th percentile, ms", "Its"], rows)

    def start(self) -> Iterator[str]:
        model, file = exported("bert"), self._folder / "model.weft"
        run: list[str | Path] = ["--random", "--device=cpu", "--define=batch=1"]
        os.environ["XDG_CACHE_HOME"] = str(self._folder)
        os.environ.pop("WEFT_CACHE_MB", None)
        output_of(self._tools / "vmrun", model, *run)
        commands = {
            "Compile": self._compile_command("bert", file),
            "Start from a .weft file, and run 16 tokens": [self._tools / "vmrun", file, *run],
            "The same from the cache": [self._tools / "vmrun", model, *run],
        }
        weights = sum(each.stat().st_size for each in model.parent.iterdir())
        rows = []
        for step, command in commands.items():
            process = json.loads(output_of(sys.executable, HERE / "time_process.py", *command))
            wall, peak = process.values()
            rows.append([step, number(wall["median_us"] / 1e6), megabytes(peak), f"{peak / weights:.2f}"])
        yield table(["BERT-base", "Seconds", "Peak MB", "Over its weights"], rows)


def title(name: str, length: int) -> str:
    return f"{name}, {length} tokens" if length else name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help="by default, all")
    parser.add_argument("--build", type=Path, default=HERE.parent / "build")
    parser.add_argument("--target", default="cpu:native")
    parser.add_argument("--seconds", type=float, default=3, help="of calls, for each system and case")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    if unknown := set(options.networks) - {name for name, _ in CASES}:
        parser.error(f"no case runs {', '.join(sorted(unknown))}")
    print(f"{describe_cpu()}; ONNX Runtime {version_of('onnxruntime')}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, Path(folder))
        for part in options.parts:
            for text in getattr(bench, part)():
                print(f"\n{text}", flush=True)


if __name__ == "__main__":
    main()
