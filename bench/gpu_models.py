"""Times whole networks in float16 or TF32 on the GPU beside torch.compile with CUDA graphs: gpu_models.py [NETWORK ...]

Both get their inputs on the GPU with every size fixed, take turns in one process, and are waited for after each call.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

import weft
from machine import first_gpu
from networks import NETWORKS, Inputs, exported
from report import table
from units import number
from whole_models import HALF_TOLERANCE, ROUNDS, title

DEVICE = "cuda"
# The network, its tokens, and the batch.
CASES = [
    *(
        (name, length, 1)
        for name, length in (("resnet50", 0), ("bert", 128), ("minilm", 128), ("vit", 0), ("gpt2", 128))
    ),
    *(("resnet50", 0, 32), ("bert", 128, 32)),
]
WARM_UP_CALLS = 20
ROUND_S = 0.1
HEADINGS = ["", "Batch", "Weft, µs", "torch.compile", "Speed", "Weft, cold, s", "Its", "Weft's error", "Its"]
# Each is a time over that with fixed sizes.
SYMBOLIC_HEADINGS = ["Symbolic", "Changing lengths", "First call at a length"]
LENGTHS = 32
# Enough for each length to get a CUDA graph.
WARM_UP_LAPS = 60


def first_of(results: Any) -> torch.Tensor:
    first: torch.Tensor = results[0] if isinstance(results, tuple) else results
    return first


class Contender:
    def __init__(self, build: Callable[[], Callable[..., Any]], inputs: list[torch.Tensor]) -> None:
        start = time.perf_counter()
        self.function = build()
        self._inputs = inputs
        self.call()
        self.cold_s = time.perf_counter() - start
        self.times: list[float] = []
        for _ in range(WARM_UP_CALLS):
            self.call()

    def call(self) -> Any:
        results = self.function(*self._inputs)
        torch.cuda.synchronize()
        return results

    def take_turn(self) -> None:
        end = time.perf_counter() + ROUND_S
        while (start := time.perf_counter()) < end:
            self.call()
            self.times.append(time.perf_counter() - start)

    def error_against(self, exact: torch.Tensor) -> float:
        """As a share of the first result's range."""
        return float((first_of(self.call()).float() - exact).abs().max() / (exact.max() - exact.min()))


def on_gpu(arrays: Inputs) -> list[torch.Tensor]:
    return [torch.from_numpy(array).to(DEVICE) for array in arrays.values()]


def changing_lengths_us(function: Callable[..., Any], name: str, length: int, batch: int) -> list[float]:
    """The median call when each has another length than the last: once warm, and when each length is new."""
    inputs = [on_gpu(NETWORKS[name].inputs(batch, shorter)) for shorter in range(length - LENGTHS, length)]

    def lap() -> float:
        times = []
        for each in inputs:
            start = time.perf_counter()
            function(*each)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return statistics.median(times) * 1e6

    laps = [lap() for _ in range(WARM_UP_LAPS + ROUNDS)]
    return [statistics.median(laps[WARM_UP_LAPS:]), laps[0]]


def allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed


def race(name: str, length: int, batch: int, options: argparse.Namespace) -> tuple[float, list[str]]:
    path, arrays = exported(name), NETWORKS[name].inputs(batch, length)
    inputs = on_gpu(arrays)
    module = NETWORKS[name].load().to(DEVICE)
    allow_tf32(False)
    exact = first_of(module(*inputs))
    allow_tf32(options.precision == "tf32")
    sizes = {key: "x".join(map(str, array.shape)) for key, array in arrays.items()}

    def weft_with(define: dict[str, str]) -> Contender:
        settings: dict[str, Any] = {"precision": options.precision, "device": DEVICE, "cache": False}
        return Contender(lambda: weft.compile(path, define=define, **settings)["main"], inputs)

    contenders = [weft_with(sizes)]
    torch.compiler.reset()
    dtype = torch.float16 if options.precision == "float16" else torch.float32
    theirs = [each.to(dtype) if each.is_floating_point() else each for each in inputs]
    contenders += [Contender(lambda: torch.compile(module.to(dtype), mode="reduce-overhead", dynamic=False), theirs)]
    contenders += [weft_with({})] if options.symbolic else []
    for _ in range(ROUNDS):
        for contender in contenders:
            contender.take_turn()
    errors = [contender.error_against(exact) for contender in contenders]
    if not all(error <= HALF_TOLERANCE for error in errors[::2]):
        raise SystemExit(f"{name}: Weft's results are off by {errors[::2]} of the range")
    times = [statistics.median(contender.times) * 1e6 for contender in contenders]
    if options.symbolic and length:
        times += changing_lengths_us(contenders[2].function, name, length, batch)
    speed = times[1] / times[0]
    figures = [*map(number, times[:2]), f"{speed:.2f}", *(number(contender.cold_s) for contender in contenders[:2])]
    figures += [*(f"{error:.1e}" for error in errors[:2]), *(f"{us / times[0]:.2f}" for us in times[2:])]
    figures += [""] * (2 if options.symbolic and not length else 0)
    return speed, [title(name, length), str(batch), *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help="by default, all")
    parser.add_argument("--precision", choices=("float16", "tf32"), default="float16")
    parser.add_argument("--symbolic", action="store_true", help="also time Weft with no size fixed")
    options = parser.parse_args()
    chosen = options.networks
    if unknown := set(chosen) - {name for name, _, _ in CASES}:
        parser.error(f"no case runs {', '.join(sorted(unknown))}")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    print(f"{first_gpu('name')}; PyTorch {torch.__version__}")
    rows, speeds = [], []
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        for name, length, batch in CASES:
            if chosen and name not in chosen:
                continue
            speed, row = race(name, length, batch, options)
            rows.append(row)
            speeds += [speed] if batch == 1 else []
    print(table(HEADINGS + SYMBOLIC_HEADINGS * options.symbolic, rows))
    print(f"At batch 1: geometric mean {statistics.geometric_mean(speeds):.2f}, least {min(speeds):.2f}")


if __name__ == "__main__":
    main()
