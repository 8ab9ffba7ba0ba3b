#!/bin/sh
# The first thing that runs in a node. A node is privileged, and must still change nothing outside itself.
set -eu

# Of the kernel's settings, only the network's are the node's own.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
[ ! -e /proc/sysrq-trigger ] || mount --bind /dev/null /proc/sysrq-trigger
# Many hosts, such as Ubuntu, show a container no kernel config. It is hidden everywhere, so that all behave alike.
[ ! -e /proc/config.gz ] || mount --bind /dev/null /proc/config.gz

# A kubelet insists on setting these for the whole kernel, so it gets plain files to write to.
mkdir -p /kube-rehearsal/settings
for setting in kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes \
  vm/overcommit_memory vm/panic_on_oom; do
  [ -e "/proc/sys/$setting" ] || continue
  cover=/kube-rehearsal/settings/${setting##*/}
  cat "/proc/sys/$setting" > "$cover"
  mount --bind "$cover" "/proc/sys/$setting"
done

# The host's disks, consoles and watchdogs.
find /dev -xdev \( -type b -o -type c \) ! -name null ! -name zero ! -name full ! -name random ! -name urandom \
  ! -name tty ! -name console ! -name ptmx ! -name kmsg ! -name fuse -delete

exec "$@"
