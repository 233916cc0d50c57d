#!/usr/bin/env bash
# Prints a duration such as 1h30m as a number of seconds.
set -eu

declare -A unit_seconds=([d]=86400 [h]=3600 [m]=60 [s]=1)

rest=${1:?usage: seconds.sh DURATION}
total=0
while [[ $rest =~ ^([0-9]+)([dhms])(.*)$ ]]; do
  count=${BASH_REMATCH[1]}
  unit=${BASH_REMATCH[2]}
  rest=${BASH_REMATCH[3]}
  total=$((total + count * ${unit_seconds[$unit]}))
done

if [[ -n $rest ]]; then
  echo "not a duration: $1" >&2
  exit 2
fi
echo "$total"
