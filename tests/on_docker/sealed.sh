#!/usr/bin/env bash
# Runs a command against the rig's Docker engine, with images for the versions in MINORS. The engine is gone afterwards.
set -euo pipefail
export MINORS=${MINORS:-1.33 1.34}
# As in the other tests, programs come from conda-forge alone.
for source in KUBERNETES ETCD KIND REGISTRY; do
  variable=KUBE_REHEARSAL_${source}_URL
  export "$variable=${!variable:-off}"
done
# Inside the rig there is no way out, so all that is fetched is fetched first. test_pulling.py needs crane.
python -c 'from kube_rehearsal.binaries.tools import Progress, crane_binary; crane_binary(Progress())'
sh -c 'rehearse image build $MINORS --fetch-only'
exec python "$(dirname "$0")/rig.py" once -- sh -c 'rehearse image build $MINORS && exec "$@"' sh "$@"
