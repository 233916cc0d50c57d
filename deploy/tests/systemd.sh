#!/usr/bin/env bash
# systemd.sh PACKAGE.deb: its unit, under a real systemd.
#
# That runs in a user namespace, so that it can change no setting of this machine's.
source deploy/tests/common.sh
.ci/images debian
[[ $package == *.deb ]] || { echo "usage: $0 PACKAGE.deb" >&2 && exit 2; }
root=$work/root
first_id=1000000000

cgroup=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)
cgroup=${cgroup%/}/outboard-systemd-$$
mkdir "$root" "$cgroup"
finally "eventually find '$cgroup' -depth -type d -delete"
chown -R $first_id:$first_id "$root" "$cgroup"
cp "$package" "$root/outboard_test.deb"
mkfifo "$work/mapped"

boot() {
  tar --extract --directory "$root" --exclude './dev/*' <&3
  mount --bind "$root" "$root" && cd "$root"
  mount -t proc proc proc
  mount -t sysfs sysfs sys
  mount -t cgroup2 none sys/fs/cgroup
  mount -t tmpfs -o mode=755 tmpfs dev
  for device in null zero full random urandom tty; do touch dev/$device && mount --bind /dev/$device dev/$device; done
  mkdir dev/pts && mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts && ln -s pts/ptmx dev/ptmx
  pivot_root . mnt && umount --lazy /mnt
  exec env -i container=test /lib/systemd/systemd --unit=basic.target 3<&-
}
export -f boot
(
  echo $BASHPID > "$cgroup/cgroup.procs"
  # shellcheck disable=SC2016 # The inner shell expands them.
  root=$root exec unshare --user --keep-caps bash -c 'read -r _ <&4 && exec setpriv --reuid 0 --regid 0 --clear-groups \
    unshare --mount --net --pid --cgroup --uts --ipc --fork --kill-child bash -ec boot' \
    3< "$target/test-images/debian.tar" 4<> "$work/mapped"
) &
holder=$!
finally "{ kill -KILL $holder; wait $holder; } 2> /dev/null"
eventually test ! /proc/$holder/ns/user -ef /proc/$$/ns/user
for map in uid_map gid_map; do echo "0 $first_id 65536" > /proc/$holder/$map; done
echo > "$work/mapped"

inside() {
  local init
  read -r init _ < <(cat /proc/$holder/task/$holder/children && echo)
  grep -qx systemd "/proc/$init/comm" || return 1
  nsenter --target "$init" --all env -i HOME=/root PATH=/usr/sbin:/usr/bin OUTBOARD_API_KEY=the-first-admins-key "$@"
}
eventually inside systemctl is-active basic.target
finally '((status == 0)) || inside journalctl --no-pager --lines 30 --unit outboard'
# The root has no sudo, and needs none.
type_inside() {
  from_manual "$@" 'sudo ' '' > "$root/typed"
  inside env -C / bash typed &> "$work/said" || { cat "$work/said" && false; }
}

inside mkdir /media/gate
inside tee /environment > /dev/null << 'END'
OUTBOARD_API_KEY=the-first-admins-key
OUTBOARD_FLAGS=--model scripted//turns.yaml --config /etc/outboard/outboard.yaml
END
inside tee /outboard.yaml > /dev/null <<< '{ code_mode: true, sandbox: { memory: 1g, volumes: ["/media/gate:/gate:ro"] } }'
inside tee /turns.yaml > /dev/null << 'END'
- calls: [{ tool: code_execution, input: { code: 'print(await Bash(command="echo native $((6 * 7)) > f; cat f"))' } }]
- calls: [{ tool: Bash, input: { command: 'until [ -e /gate/open ]; do sleep 0.1; done; echo drained' } }]
- text: Done.
END
type_inside 'apt install'
inside systemd-analyze verify --man=no outboard.service 2>&1 | diff /dev/null -
passed "the package installs, and its unit is sound"

ready() { inside curl --silent --fail http://127.0.0.1:7420/readyz; }
client() { inside outboard -C /srv --server http://127.0.0.1:7420 --json "$@"; }
eventually ready
# In a container, systemd goes on without what it cannot set up.
server=/proc/$(inside systemctl show --value --property MainPID outboard)
inside cat "$server/status" | has $'Seccomp:\t2' $'CapBnd:\t0000000000000000'
inside cat "$server/mountinfo" | has ' / ro,' 'inaccessible/dir /home' systemd-private
client run 'Do it.' > "$work/ran" &
eventually grep -q /gate/open "$work/ran"
has 'native 42' < "$work/ran"
passed "its hardening lets sandboxes and scripts start"

# An upgrade restarts the server, which first lets the step under way end.
inside dpkg-reconfigure --frontend noninteractive outboard &
is_stopping() { inside systemctl show --property ActiveState outboard | has deactivating; }
eventually is_stopping
inside touch /media/gate/open
wait $!
eventually ready
id=$(grep -om1 '"session_id":"[0-9a-f]*' "$work/ran" | cut -d'"' -f4)
is_done() { client show "$id" > "$work/shown" && has '"output":"drained' Done. < "$work/shown"; }
eventually is_done
inside journalctl --unit outboard | has 'Stopped outboard.service'
(($(grep -c '"type":"tool_call".*/gate/open' "$work/shown") == 1))
type_inside /var/backups 'sudo -u outboard' 'runuser -u outboard --'
inside ls /var/backups/outboard | has monday
inside dpkg --remove outboard > /dev/null
ready && exit 1
passed "an upgrade loses no step, a backup is made, and a removal stops it"
