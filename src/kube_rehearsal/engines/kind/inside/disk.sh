#!/bin/sh
# The FlexVolume driver kube-rehearsal/disk. A disk is a folder that only the right nodes can see.
#
# The kubelet calls `init`, `mount DIR OPTIONS` and `unmount DIR`, where DIR is
# .../pods/<pod uid>/volumes/<driver>/<volume>. It reads both output streams as one JSON object.
set -u

root=${KUBE_REHEARSAL_ROOT:-/kube-rehearsal}
own_disks=${KUBE_REHEARSAL_OWN_DISKS:-/var/lib/kube-rehearsal/disks}

fail() {
    message=$(printf '%s' "$1" | sed -e ':a' -e '$!{N;ba' -e '}' -e 's/["\\[:cntrl:]]/ /g')
    printf '{"status":"Failure","message":"%s"}\n' "$message"
    exit 1
}

must() {
    said=$("$@" 2>&1) || fail "$1 failed: $said"
}

option() {
    printf '%s\n' "$options" | sed -n "s|.*\"$1\": *\"\([^\"]*\)\".*|\1|p"
}

# The kubelet's own test misses a bind mount within one file system, so it may ask for one twice.
is_mounted() {
    [ -n "$(sed -n "\\| $target |p" /proc/self/mountinfo)" ]
}

identify() {
    target=$1
    volume=${target##*/}
    pod=${target%/volumes/*}
    pod=${pod##*/}
    [ -r "$root/node-name" ] || fail "$root/node-name is missing"
    read -r node <"$root/node-name"
}

locate() {
    case $(option scope) in
    zone)
        zone=$(option zone)
        case $zone in "" | .* | */*) fail "volume $volume names no valid zone" ;; esac
        [ -d "$root/zones/$zone" ] || fail "volume $volume is in zone $zone, and node $node is not"
        disk=$root/zones/$zone/$volume
        ;;
    node) disk=$own_disks/$volume ;;
    shared) disk=$root/shared/$volume ;;
    *) fail "volume $volume has no scope" ;;
    esac
}

# The lock lasts until the script ends.
hold() {
    must mkdir -p "$disk/holders"
    exec 9<"$disk/holders"
    must flock 9
    for holder in "$disk"/holders/*/*; do
        other=${holder%/*}
        other=${other##*/}
        if [ -e "$holder" ] && [ "$other" != "$node" ]; then
            fail "volume $volume is attached to $other"
        fi
    done
    must mkdir -p "$disk/holders/$node"
    must touch "$disk/holders/$node/$pod"
}

release() {
    must rm -f "$root"/zones/*/"$volume/holders/$node/$pod" "$root/shared/$volume/holders/$node/$pod"
}

case ${1:-} in
init)
    echo '{"status":"Success","capabilities":{"attach":false,"selinuxRelabel":false,"fsGroup":false}}'
    exit 0
    ;;
mount)
    identify "$2"
    options=$3
    locate
    must mkdir -p "$disk" "$target"
    must mkdir -p -m 777 "$disk/data"
    if [ "$(option exclusive)" = true ]; then
        hold
    fi
    if ! is_mounted && ! refusal=$(mount --bind "$disk/data" "$target" 2>&1); then
        release
        fail "mount failed: $refusal"
    fi
    ;;
unmount)
    identify "$2"
    if is_mounted; then
        must umount "$target"
    fi
    release
    ;;
*)
    echo '{"status":"Not supported"}'
    exit 1
    ;;
esac
echo '{"status":"Success"}'
