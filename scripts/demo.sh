#!/usr/bin/env bash
# Runs one graph small and large, to show where Weft places it and why: demo.sh BUILD_FOLDER
set -euo pipefail

vmrun=$1/bin/vmrun
graph=$(dirname "$0")/../examples/four_ops.py

show() {
  local command=("$vmrun" "$(realpath --relative-to=. "$graph")" --random --define "n=$2" --define "m=$3" --compare --explain)
  printf '\n== %s\n$ %s\n' "$1" "${command[*]}"
  "${command[@]}"
}

show "1 and 42 elements: the cost is all overhead" 1 42
show "64 Mi elements each: the cost is all memory traffic" $((64 << 20)) $((64 << 20))
