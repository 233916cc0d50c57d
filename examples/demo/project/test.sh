#!/usr/bin/env bash
cd "$(dirname "$0")" || exit
passed=0
failed=0

expect() {
  local got
  got=$(bash seconds.sh "$1" 2>&1)
  if [[ $got == "$2" ]]; then
    passed=$((passed + 1))
  else
    failed=$((failed + 1))
    echo "FAIL $1: expected $2, got $got"
  fi
}

expect 45s 45
expect 1h30m 5400
expect 2d 172800
expect 1h05m 3900
expect 1m030s 90
expect soon "not a duration: soon"

echo "$passed passed, $failed failed"
((failed == 0))
