#!/bin/sh
# Readies a container of a built base image for systemd and a kubelet, and then runs its arguments.
set -eu
root=/sys/fs/cgroup

if [ "$1" = --delegate-cgroups ]; then
  # With cgroup v2 the kubelet wants every controller, and systemd hands down only those that it uses.
  [ -f $root/cgroup.controllers ] || exit 0
  mkdir -p $root/kubelet $root/kubelet.slice
  for group in $root $root/kubelet $root/kubelet.slice; do
    for controller in $(cat "$group/cgroup.controllers"); do
      echo "+$controller" > "$group/cgroup.subtree_control"
    done
  done
  exit 0
fi

mount -o remount,bind,ro /sys
mount --make-rshared /
if [ ! -f $root/cgroup.controllers ]; then
  mount --make-rprivate $root
  for hierarchy in $(findmnt --noheadings --list --types cgroup --output target); do
    for group in "$hierarchy/kubelet" "$hierarchy/kubelet.slice"; do
      mkdir -p "$group"
      for part in cpuset.cpus cpuset.mems; do
        [ ! -f "$group/$part" ] || cat "$hierarchy/$part" > "$group/$part"
      done
      # systemd removes an empty cgroup, unless it is a mount point.
      mount --bind "$group" "$group"
    done
  done
  # kind waits for these words.
  echo "detected cgroup v1"
fi
tr -d - < /proc/sys/kernel/random/uuid > /etc/machine-id
exec "$@"
