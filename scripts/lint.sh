#!/usr/bin/env bash
# Runs every linter, on the whole tree or the files given: lint.sh BUILD_FOLDER [FILE ...]
set -euo pipefail
cd "$(dirname "$0")/.."

build=$1
shift
files=("$@")
if ((${#files[@]} == 0)); then
  mapfile -t files < <(find . \( -path './.*' -o -path './build*' -o -path ./dist -o -samefile "$build" \) -prune -o -type f -print | sort)
  files+=(.ci/run)
fi

failures=()

# check NAME PATTERN COMMAND...: gives COMMAND the files that match PATTERN, as lines on its input.
check() {
  local name=$1 pattern=$2 chosen
  shift 2
  chosen=$(printf '%s\n' "${files[@]}" | grep -E "$pattern") || return 0
  echo "$name"
  "$@" <<<"$chosen" || failures+=("$name")
}

with_files() { xargs --delimiter='\n' "$@"; }

# The longest, beside the others, which keep one core busy at most.
(
  check clang-tidy '\.(cpp|h)$' .venv/bin/python scripts/tidy.py "$build"
  ((${#failures[@]} == 0))
) &
tidy=$!
check clang-format '\.(c|cpp|cu|h)$' with_files clang-format-19 --dry-run --Werror
check "ruff format" '\.pyi?$' with_files .venv/bin/ruff format --quiet --diff
check ruff '\.pyi?$' with_files .venv/bin/ruff check --quiet
check mypy '\.pyi?$' .venv/bin/mypy --no-error-summary
check shellcheck '\.sh$|\.ci/run$' with_files shellcheck
check includes '\.(c|cpp|h)$' .venv/bin/python scripts/check_includes.py
wait "$tidy" || failures+=(clang-tidy)

if ((${#failures[@]} > 0)); then
  printf 'Failed: %s\n' "${failures[@]}" >&2
  exit 1
fi
