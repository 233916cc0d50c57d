#!/usr/bin/env bash
# trial.sh PACKAGE..., from the repository's top
#
# Installs each package in a clean Debian root with no network, and uses it as an ordinary user.
set -euo pipefail

enter() {
  local root=$1 package=$2
  mount --bind "$root" "$root"
  mount --rbind /dev "$root/dev"
  mount -t proc proc "$root/proc"
  ip link set lo up
  install -m 644 -t "$root/srv" "$0" "$package"
  # Not chroot, under which the kernel refuses user namespaces.
  cd "$root" && pivot_root . mnt
  exec env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 bash /srv/trial.sh as_admin "/srv/${package##*/}"
}

as_admin() {
  umount --lazy /mnt
  # The tests' image has more than a package may count on, and would leave out its manual.
  rm /etc/dpkg/dpkg.cfg.d/*mmdebstrap
  dpkg --purge git git-man > /dev/null
  useradd --create-home user
  if [[ $1 != *.deb ]]; then exec runuser --user user -- bash "$0" as_user "$1"; fi

  local profile=/etc/apparmor.d/outboard
  dpkg --install "$1" &> /tmp/said || { cat /tmp/said && false; }
  # AppArmor 3 cannot read the profile, and needs none.
  [[ ! -e $profile ]]
  mkdir -p /etc/apparmor.d/abi && touch /etc/apparmor.d/abi/4.0
  dpkg-reconfigure --frontend noninteractive outboard
  grep -q '^profile outboard "/usr/bin/outboard"' $profile
  runuser --user user -- bash "$0" as_user "$1"
  dpkg --purge outboard > /dev/null
  [[ ! -e $profile && ! -e /usr/bin/outboard ]]
}

as_user() {
  local prefix=/usr line
  cd
  case $1 in
    *.tar.gz)
      prefix=~/.local
      mkdir $prefix && tar --extract --file "$1" --directory $prefix --strip-components 1
      ;;
    *.whl)
      prefix=~/venv
      python3 -m venv $prefix && $prefix/bin/pip install --quiet --no-index --no-deps "$1"
      ;;
  esac
  PATH=$prefix/bin:$PATH
  outboard demo &> demo.log || { cat demo.log && false; }
  grep -q 'the check passes' demo.log
  # shellcheck disable=SC1091 # The package brings it.
  source $prefix/share/bash-completion/completions/outboard
  complete -p outboard > /dev/null
  compgen -G "$prefix/share/man/man1/outboard-serve.1*" > /dev/null
  [[ -s $prefix/share/doc/outboard/THIRD-PARTY ]]

  read -r line < <(outboard serve --json 2> serve.log)
  [[ $line == *'"listening"'* ]]
  if ! curl --silent --fail http://127.0.0.1:7420/console/ | grep -q '<script'; then
    echo "the binary has no console; build it with OUTBOARD_CONSOLE=required" >&2
    exit 1
  fi
}

each() {
  local package failed=0
  source .ci/common.sh
  .ci/images debian
  root=$(mktemp -d -p /var/tmp)
  trap 'as_root rm -rf --one-file-system "$root"' EXIT
  for package; do
    as_root find "$root" -xdev -mindepth 1 -delete
    as_root tar --extract --file "${CARGO_TARGET_DIR:-target}/test-images/debian.tar" --directory "$root" \
      --exclude ./dev/'*'
    as_root unshare --mount --net --pid --fork --kill-child bash "$0" enter "$root" "$package" ||
      { failed=1 && continue; }
    echo "${package##*/} installs and runs the demo"
  done
  return $failed
}

set -E
trap 'echo "trial.sh, line $LINENO, failed: $BASH_COMMAND" >&2' ERR
case $1 in
  enter | as_admin | as_user) "$@" ;;
  *) each "$@" ;;
esac
