#!/bin/sh
# Runs at each boot of a node, before its kubelet: the pod network, the extender, the firewall and its size.
set -eu
[ ! -f /kube-rehearsal/node.env ] || . /kube-rehearsal/node.env

address=$(ip -4 -brief address show eth0 | sed -E 's|.* ([0-9.]+)/.*|\1|')
gateway=$(ip -4 route show default | cut -d' ' -f3)
subnet=${address%.*}
own=${address##*.}

# The node at x.y.z.N has the pods at 10.244.N.0/24, so no node has to be told of another.
for other in $(seq 2 254); do
  [ "$other" = "$own" ] || echo "route replace 10.244.$other.0/24 via $subnet.$other"
done | ip -batch -
echo 1 > /proc/sys/net/ipv4/ip_forward
mkdir -p /etc/cni/net.d
cat > /etc/cni/net.d/10-rehearsal.conflist <<END
{"cniVersion": "0.3.1", "name": "rehearsal", "plugins": [
  {"type": "ptp", "mtu": $(cat /sys/class/net/eth0/mtu), "ipam": {"type": "host-local", "dataDir": "/run/cni-addresses",
    "ranges": [[{"subnet": "10.244.$own.0/24"}]], "routes": [{"dst": "0.0.0.0/0"}]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
END

# The scheduler's extender is at the balancer's address.
sed -i.orig "s/BALANCER_ADDRESS/$subnet.254/" /kube-rehearsal/scheduler.json

# Nothing leaves the cluster, not even for the host, until the chain LEAVING is emptied.
iptables-restore --noflush <<END
*mangle
:LEAVING - [0:0]
:FENCE - [0:0]
-A LEAVING -j DROP
-A FENCE -m conntrack --ctdir REPLY -j RETURN
-A FENCE -d 10.244.0.0/16 -j RETURN
-A FENCE -d $gateway -j LEAVING
-A FENCE ! -d $subnet.0/24 -j LEAVING
-A POSTROUTING -o eth0 -j FENCE
-A PREROUTING -s 10.244.0.0/16 -d $gateway -j LEAVING
COMMIT
*nat
:OUTWARD - [0:0]
-A OUTWARD -d 10.244.0.0/16 -j RETURN
-A OUTWARD -d $gateway -j MASQUERADE
-A OUTWARD ! -d $subnet.0/24 -j MASQUERADE
-A POSTROUTING -s 10.244.$own.0/24 -j OUTWARD
COMMIT
END
[ ! -f /kube-rehearsal/may-leave ] || iptables -t mangle -F LEAVING

# A kubelet reports the machine that it sees, and can only reserve a part of that. So it is shown another.
if [ -n "${CPUS:-}" ]; then
  allowed=$(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status)
  real=$(echo "$allowed" | tr , '\n' | while IFS=- read -r first last; do seq "$first" "${last:-$first}"; done)
  mount -t tmpfs tmpfs /sys/devices/system/cpu
  [ ! -d /sys/devices/system/node ] || mount -t tmpfs tmpfs /sys/devices/system/node
  echo "$allowed" | tee /sys/devices/system/cpu/online /sys/devices/system/cpu/present > /dev/null
  # The kubelet counts these folders. From 1.32 it also confines its pods to the CPUs that they name, and exits
  # if one does not exist. So each real CPU is named, as often as it takes: cpu0, cpu1, cpu0-2, cpu1-3.
  cores=0
  while [ "$cores" -lt "$CPUS" ]; do
    for cpu in $real; do
      folder=/sys/devices/system/cpu/cpu$cpu
      [ ! -d "$folder" ] || folder=$folder-$cores
      mkdir -p "$folder/topology"
      echo "$cores" > "$folder/topology/core_id"
      echo 0 > "$folder/topology/physical_package_id"
      cores=$((cores + 1))
    done
  done
  sed -E "s/^(MemTotal: +)[0-9]+/\1$MEMORY_KIB/" /proc/meminfo > /run/meminfo
  mount --bind /run/meminfo /proc/meminfo
fi
