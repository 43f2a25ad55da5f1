"""Which cases a run measures."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from workload import Case, Program, Workload, all_workloads


def all_cases() -> dict[str, tuple[Workload, Case]]:
    workloads = all_workloads().values()
    return {f"{workload.name}/{case.name}": (workload, case) for workload in workloads for case in workload.cases}


def names_matching(patterns: Iterable[str]) -> set[str]:
    """A pattern is for WORKLOAD/CASE or for WORKLOAD."""
    return {
        name
        for pattern in patterns
        for name in all_cases()
        if fnmatch(name, pattern) or fnmatch(name.partition("/")[0], pattern)
    }


def extra_programs(paths: Sequence[Path], workload: Workload, case: Case) -> list[Program]:
    defines: dict[str, str] = {}
    for program in case.programs:
        defines |= {name: name for name in case.sizes} if program.defines is None else program.defines
    programs = [Program(path, defines={n: s for n, s in defines.items() if n in path.read_text()}) for path in paths]
    return [program for program in programs if program.defines or case is workload.cases[0]]


def choose_cases(
    names: set[str], device: str, graphs: Sequence[Path], max_size: int | None
) -> list[tuple[Workload, Case]]:
    """Those named, and without peers any others that their goals need."""
    needed = {goal.needs for name in names for goal in all_cases()[name][1].goals}
    chosen = []
    for name, (workload, case) in all_cases().items():
        if name in names | needed and device in workload.devices:
            sizes = {axis: min(size, max_size or size) for axis, size in case.sizes.items()}
            programs = [*case.programs, *extra_programs(graphs, workload, case)]
            changed = replace(case, sizes=sizes, programs=programs)
            chosen.append((workload, changed if name in names else replace(changed, goals=(), with_peers=False)))
    return chosen
