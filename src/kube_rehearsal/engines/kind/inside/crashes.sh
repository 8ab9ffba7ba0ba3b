#!/bin/sh
# Runs on each node, and reports a program that keeps crashing on the console, where host/watchdog.py reads it.
# The kubelet and systemd start a crashed program again, so one that is hopeless would otherwise look slow.
often=3

report() {
  { sed "s/^/kube-rehearsal log of $1: /"; echo "kube-rehearsal crashed: $1"; } > /dev/console
}

while sleep 2; do
  for unit in kube-rehearsal containerd kubelet; do
    eval "$(systemctl show --property=NRestarts,ActiveState "$unit")"
    if [ "${NRestarts:-0}" -ge $often ] || [ "${ActiveState:-}" = failed ]; then
      journalctl --unit="$unit" --identifier="$unit" --identifier=prepare.sh --lines=200 --output=cat | report "$unit"
      exit
    fi
  done
  # The log of a container is named by the number of its restarts.
  for program in etcd kube-apiserver; do
    for log in /var/log/pods/kube-system_"$program-$(uname -n)"_*/"$program/$often.log"; do
      [ -e "$log" ] && [ ! -e "/run/$program.reported" ] || continue
      cat "${log%/*}"/*.log | tail -n 200 | cut -d' ' -f4- | report "$program"
      touch "/run/$program.reported"
    done
  done
done
