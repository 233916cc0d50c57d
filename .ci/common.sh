# shellcheck shell=bash
# For .ci/run and its suites, which run from the repository's top on Debian or Ubuntu.
set -euo pipefail
export CI=true

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# in_turn NAME COMMAND...: suites run side by side, and take turns at what they share.
in_turn() {
  local name=$1 lock
  shift
  exec {lock}> "${TMPDIR:-/tmp}/outboard-ci-$EUID-$name.lock"
  flock "$lock"
  "$@" {lock}>&-
  exec {lock}>&-
}

# Installs those of these packages that are missing.
apt_install() {
  in_turn apt install_missing "$@"
}

# apt_provide PROGRAM PACKAGE...: installs the packages, unless PROGRAM is there.
apt_provide() {
  in_turn apt install_unless_there "$@"
}

install_unless_there() {
  command -v "$1" > /dev/null || install_missing "${@:2}"
}

install_missing() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2> /dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  as_root apt-get -o DPkg::Lock::Timeout=600 update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends "${missing[@]}"
}

# conda_install PROGRAM PACKAGE...: puts conda-forge's packages on the PATH, unless PROGRAM is there.
conda_install() {
  local program=$1 prefix=${XDG_CACHE_HOME:-$HOME/.cache}/outboard-ci/$1
  shift
  command -v "$program" > /dev/null && return
  in_turn conda create_prefix "$program" "$prefix" "$@"
  # Last, so that what the packages depend on does not hide the system's programs.
  export PATH=$PATH:$prefix/bin
}

create_prefix() {
  local program=$1 prefix=$2
  shift 2
  [[ -x $prefix/bin/$program ]] && return
  if ! command -v micromamba > /dev/null; then
    echo "$program is missing: put it on the PATH, or install micromamba to get $* from conda-forge" >&2
    return 1
  fi
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

# new_venv DIR PACKAGE...
new_venv() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

# npm_install DIR PACKAGE...
npm_install() {
  npm install --silent --no-audit --no-fund --prefix "$@"
}

# Docker and Podman, their runtimes, and a registry.
need_engines() {
  apt_provide dockerd docker.io
  apt_install podman crun runsc uidmap catatonit socat iproute2 curl docker-registry
}

need_postgres() {
  apt_provide pg_ctlcluster postgresql
}

need_s3() {
  conda_install weed seaweedfs=4.18
}

# The console needs 20.19, and Debian 12 has 18.
need_node() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/outboard-ci/node version
  version=$(node --version 2> /dev/null || true)
  command -v npm > /dev/null && printf '%s\n' v20.19 "$version" | sort --version-sort --check=quiet && return
  in_turn conda create_prefix node "$prefix" nodejs=22
  # Only these, so that what the package depends on does not hide the system's programs.
  mkdir -p "$prefix/only"
  in_turn conda ln -sf "$prefix"/bin/{node,npm,npx} "$prefix/only"
  export PATH=$prefix/only:$PATH
}

# What the console's linters and browser tests need.
need_console_tests() {
  need_node
  apt_provide chromium chromium chromium-headless-shell
  in_turn npm install_console_packages
}

install_console_packages() {
  [[ console/node_modules/.package-lock.json -nt console/package-lock.json ]] ||
    (cd console && npm ci --silent --include=dev --ignore-scripts --no-audit --no-fund)
}

need_python() {
  python3 -c 'import ensurepip' 2> /dev/null || apt_install python3-venv
}

# What `outboard vm prepare` needs.
need_vm() {
  apt_install e2fsprogs xz-utils
  apt-cache show linux-image-cloud-amd64 &> /dev/null ||
    in_turn apt as_root apt-get -o DPkg::Lock::Timeout=600 update -qq
}

# The URL of this machine's package source.
apt_mirror() {
  local release
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # The placeholder is apt's.
  apt-get indextargets --format '$(REPO_URI)' "Release: $release" 'Component: main' | sed -n 1p
}

# Builds the desktop's image on that of .ci/images, with the caller's function `outboard`.
build_desktop() {
  outboard image import - localhost/debian < "${CARGO_TARGET_DIR:-target}/test-images/debian.tar"
  outboard image build desktop --from localhost/debian --mirror "$(apt_mirror)"
}

# Every suite builds the whole workspace with every feature, so that they share one build. Only
# the binary's crate has features for tests: a library's would have all above it built again.
run_tests() {
  "${CARGO:-cargo}" test --locked --all-features "$@"
}
