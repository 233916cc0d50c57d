# shellcheck shell=bash
# For the tests here, which run as root from the repository's top. Their argument is a package of
# the release; where that may be left out, they use the debug build.
source .ci/common.sh
set -E
trap 'echo "${BASH_SOURCE[0]}, line $LINENO, failed: $BASH_COMMAND" >&2' ERR
((EUID == 0)) || exec sudo --preserve-env env PATH="$PATH" bash "$0" "$@"

package=${1:+$(realpath -e "$1")}
target=${CARGO_TARGET_DIR:-target}
work=$(mktemp -d -p /var/tmp)
chmod 755 "$work"
undo=()
# Where the manual's commands are typed.
cp -r deploy "$work"

clean_up() {
  local status=$? step
  set +e
  trap - ERR
  for step in "${undo[@]}"; do eval "$step"; done
  rm -rf --one-file-system "$work"
  exit $status
}
trap clean_up EXIT

# Runs a command at the end, before those that were given earlier. There $status is the test's.
finally() { undo=("$1" "${undo[@]}"); }

passed() { echo "ok, ${SECONDS}s in: $*"; }

eventually() {
  local deadline=$((SECONDS + 180))
  until "$@" &> "$work/said"; do
    ((SECONDS < deadline)) || { echo "gave up waiting for: $*" && cat "$work/said" && exit 1; } >&2
    sleep 0.3
  done
}

# has TEXT…: stdin has each.
has() {
  local all text
  all=$(cat)
  for text; do [[ $all == *"$text"* ]] || { printf 'no %q in:\n%s\n' "$text" "$all" >&2 && return 1; }; done
}

# from_manual TEXT [OLD NEW]…: prints the paragraph of commands in docs/operations.md that has TEXT, with its
# placeholders filled in, as a script.
from_manual() {
  local commands
  # shellcheck disable=SC2016 # The backticks are the page's.
  commands=$(sed -n '/^```sh/,/^```$/{s/^```.*//;p}' docs/operations.md | awk -v RS= -v text="$1" 'index($0, text)')
  has "$1" <<< "$commands" || return
  shift
  while (($#)); do
    has "$1" <<< "$commands" || return
    commands=${commands//"$1"/"$2"}
    shift 2
  done
  printf 'set -eo pipefail\n%s\n' "$commands"
}

# Runs the script in $work/typed, and leaves its output in $work/said.
type_it() { env -C "$work" bash typed &> "$work/said" || { cat "$work/typed" "$work/said" >&2 && false; }; }

start_engine() {
  apt_provide dockerd docker.io
  apt_install catatonit iproute2 curl
  local dir=$work/engine-$$
  mkdir "$dir"
  coproc engine { bash crates/testkit/engine.sh docker "$dir" 0; }
  # shellcheck disable=SC2154 # coproc sets it.
  finally "exec ${engine[1]}>&-; wait $engine_PID"
  echo start >&"${engine[1]}"
  read -r _ <&"${engine[0]}"
  export DOCKER_HOST=unix://$dir/engine.sock DOCKER_CONFIG=$work/docker DOCKER_BUILDKIT=0
}

add_archive() {
  [[ -z $package ]] || { cp "$package" "$work/dist"; return; }
  mkdir -p "$work"/outboard/{bin,share/doc}
  strip -o "$work/outboard/bin/outboard" "$target/debug/outboard"
  # The engine takes it uncompressed too, which is quicker.
  tar --create --file "$work/dist/outboard-test-linux.tar.gz" --directory "$work" outboard
}

# build_image NAME. The engine has no network, so the base is the tests' own, with its packages.
build_image() {
  .ci/images debian
  mkdir "$work/dist"
  add_archive &
  # Half of it is interpreters, which would only make every copy slower.
  tar --delete --wildcards './usr/*/python3*' './usr/*/perl*' < "$target/test-images/debian.tar" |
    docker import - base > /dev/null
  wait $!
  from_manual 'docker build' 'cargo xtask package' '' \
    '-t outboard' "-t $1 --network none --build-arg BASE=base --build-arg PACKAGES=" > "$work/typed"
  type_it
  passed "the image builds"
}
