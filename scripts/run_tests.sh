#!/usr/bin/env bash
# Runs the tests in one process for each core: run_tests.sh BUILD_FOLDER [GOOGLETEST_OPTION ...]
# The last line is "N passed, N failed, N skipped". A test that a crash kept from running counts as failed.
# WEFT_TEST_WRAPPER is a command, with its options, to run each process under. WEFT_TEST_PROGRAM names another program.
set -euo pipefail

program=$1/bin/${WEFT_TEST_PROGRAM:-weft_tests}
shift
shards=${WEFT_TEST_JOBS:-$(nproc)}
read -ra wrapper <<<"${WEFT_TEST_WRAPPER:-}"
# Nothing that the tests compile is kept.
export WEFT_CACHE_MB=0
logs=$(mktemp -d)
workers=()

clean_up() {
  # Background jobs ignore Ctrl-C.
  local running
  mapfile -t running < <(jobs -pr)
  ((${#running[@]} == 0)) || kill "${running[@]}"
  rm -rf "$logs"
}
trap clean_up EXIT

count() { grep -acE "$1" "$2" || true; }

# The output of each test that failed or never finished.
show_failures() {
  awk '/^\[ RUN      \]/ { text = ""; running = 1 }
       running { text = text $0 "\n" }
       /\[       OK \]|^\[  SKIPPED \]/ { running = 0 }
       running && /^\[  FAILED  \]/ { print text; running = 0 }
       END { if (running) print text }' "$1"
}

# Each reason once. GoogleTest prints it on the line after "file:line: Skipped".
show_skips() {
  awk '/^\[ RUN      \]/ { reason = "no reason given" }
       wanted && NF && !/^\[  SKIPPED \]/ { reason = $0 }
       { wanted = /: Skipped$/ }
       /^\[  SKIPPED \].* ms\)$/ { skipped[reason]++ }
       END { for (reason in skipped) print "Skipped " skipped[reason] ": " reason }' "$@" | sort
}

echo "Running $program in $shards processes"
for ((shard = 0; shard < shards; ++shard)); do
  GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$shard \
    "${wrapper[@]}" "$program" "$@" --gtest_color=no --gtest_brief=0 --gtest_print_time=1 >"$logs/$shard" 2>&1 &
  workers+=($!)
done

passed=0 failed=0 skipped=0
for ((shard = 0; shard < shards; ++shard)); do
  log=$logs/$shard
  status=0
  wait "${workers[shard]}" || status=$?
  planned=$(sed -nE '/^\[=+\] Running ([0-9]+) test.*/{s//\1/p;q}' "$log")
  shard_passed=$(count '\[       OK \] .* ms\)$' "$log")
  shard_skipped=$(count '^\[  SKIPPED \] .* ms\)$' "$log")
  shard_failed=$((${planned:-0} - shard_passed - shard_skipped))
  if ((shard_failed > 0)); then
    show_failures "$log"
    if (($(count '^\[=+\] [0-9]+ tests? from .* ran' "$log") == 0)); then
      echo "The process ended early with status $status; the tests that it did not reach count as failed."
    fi
  elif ((status != 0 || shard_failed < 0)); then
    tail -n 20 "$log"
    echo "The process ended with status $status outside any test."
    shard_failed=1
  fi
  passed=$((passed + shard_passed)) failed=$((failed + shard_failed)) skipped=$((skipped + shard_skipped))
done

show_skips "$logs"/*
((passed + failed + skipped > 0)) || echo "No test ran."
echo "$passed passed, $failed failed, $skipped skipped"
((failed == 0 && passed + skipped > 0))
