"""What a release offers only grows. After adding to it, run this file with WEFT_UPDATE_DOCS=1."""

import inspect
import json
import os
import re
import subprocess
from pathlib import Path

import weft

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("WEFT_BUILD", ROOT / "build"))
LISTED = Path(__file__).with_name("surface.txt")


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def symbols():
    for library in ("runtime", "compiler"):
        table = output_of("nm", "--dynamic", "--defined-only", "--demangle", BUILD / f"lib/libweft_{library}.so")
        for name in re.findall(r"^\w+ T (weft.*)", table, re.MULTILINE):
            plain = re.sub(r", std::(allocator|char_traits)<[^<>]*> ?|__cxx11::|\[abi:cxx11\]", "", name)
            # These are between Weft's own libraries.
            if "weft::vm::" not in name and not name.endswith("_program_address"):
                yield f"{library} {plain}"


def flags():
    for tool in ("vmrun", "vmcompile"):
        for flag in re.findall(r"^ +(?:-\w,)?(--[\w-]+)", output_of(BUILD / "bin" / tool, "--help"), re.MULTILINE):
            yield f"{tool} {flag}"
    for option in re.findall(r'^ +\{"([\w-]+)",', (ROOT / "bindings/c/options.cpp").read_text(), re.MULTILINE):
        yield f"weft_options_set {option}"


def declarations():
    """Whatever a C program depends on: each prototype and constant, and each field at its place."""
    text = re.sub(r"/\*.*?\*/|#.*?\n", " ", (ROOT / "include/weft/c_api.h").read_text(), flags=re.DOTALL)
    text = " ".join(text.split())
    for fields, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", text):
        yield from (f"c {name} {place}: {field.strip()}" for place, field in enumerate(fields.split(";")[:-1]))
    for members in re.findall(r"enum \{(.*?)\}", text):
        for place, member in enumerate(members.split(",")):
            yield f"c {member.strip()}" if "=" in member else f"c {member.strip()} = {place}"
    yield from (f"c {prototype.strip()}" for prototype in re.findall(r"(?<=;)[^;{}]*\)(?=;)", text))


def without_angles(line):
    shorter = re.sub(r"<[^<>]*>", "", line)
    return line if shorter == line else without_angles(shorter)


def members():
    """C++'s types, public members and enumerators, which clang-format puts at known columns."""
    for header in (ROOT / "include/weft").glob("*.h"):
        text = "" if header.name in ("c_api.h", "dlpack.h") else re.sub(r" *//.*| WEFT_API", "", header.read_text())
        for name, values in re.findall(r"^enum class (\w+)[^{;]*\{(.*?)\}", text, re.MULTILINE | re.DOTALL):
            yield from (f"c++ {name}::{value}" for value in re.findall(r"\b[A-Z]\w*", values))
        for name, body in re.findall(r"^(?:struct|class) (\w+)[^{;]*\{\n(.*?)^\};", text, re.MULTILINE | re.DOTALL):
            for line in re.findall(r"^  (?!friend|template|using std)\w.*", body.split(" private:")[0], re.MULTILINE):
                if member := re.search(r"(operator\W*\w*|\w+)(?=\(| =|;| ?\{)", without_angles(line)):
                    yield f"c++ {name}::{member[1]}"


def key_paths(path, value):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(path, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(f"{path}.{key}", item)


def json_keys():
    run = BUILD / "bin/vmrun", ROOT / "examples/four_ops.py", "--json", "--device=cpu"
    yield from key_paths("json info", json.loads(output_of(*run, "--info")))
    reports = "--random", "--bench", "--profile", "--explain", "--check"
    yield from key_paths("json run", json.loads(output_of(*run, *reports)))


def keywords():
    for kind in (weft._module.Options, weft._report.Timer):
        yield from (f"python {kind.__name__}: {name}" for name in kind.__annotations__)
    counters = (ROOT / "bindings/names.cpp").read_text()
    yield from (f"counter {name}" for name in re.findall(r'\{"(\w+)", counters', counters))


def python_names(path, value):
    yield f"python {path}"
    if inspect.isfunction(value):
        for position, parameter in enumerate(inspect.signature(value).parameters.values()):
            place = "keyword" if parameter.kind >= parameter.KEYWORD_ONLY else position
            yield f"python {path}({place}: {parameter.name})"
    elif inspect.ismodule(value) or inspect.isclass(value):
        own = [*vars(value), *vars(value).get("__annotations__", ())]
        for name in getattr(value, "__all__", None) or [name for name in own if not name.startswith("_")]:
            member = getattr(value, name, None)
            home = member.__name__ if inspect.ismodule(member) else getattr(member, "__module__", None)
            if (home or "weft").startswith("weft"):
                yield from python_names(f"{path}.{name}", member)


def test_nothing_is_taken_away_and_all_that_is_added_is_listed():
    present = {
        *symbols(),
        *flags(),
        *declarations(),
        *members(),
        *json_keys(),
        *keywords(),
        *python_names("weft", weft),
    }
    if os.environ.get("WEFT_UPDATE_DOCS"):
        LISTED.write_text("".join(f"{line}\n" for line in sorted(present | set(LISTED.read_text().splitlines()))))
    listed = set(LISTED.read_text().splitlines())
    assert not listed - present, "programs may use these"
    assert not present - listed, "list these if they are meant to stay"
