#!/usr/bin/env bash
# Runs a command against the rig's Docker engine, with the images built. The engine is gone afterwards.
set -euo pipefail
# As in the other tests, programs come from conda-forge alone.
export KUBE_REHEARSAL_KUBERNETES_URL=${KUBE_REHEARSAL_KUBERNETES_URL:-off} KUBE_REHEARSAL_ETCD_URL=${KUBE_REHEARSAL_ETCD_URL:-off}
export KUBE_REHEARSAL_KIND_URL=${KUBE_REHEARSAL_KIND_URL:-off} KUBE_REHEARSAL_REGISTRY_URL=off
# test_pulling.py needs crane.
python -c 'from kube_rehearsal.binaries.tools import Progress, crane_binary; crane_binary(Progress())'
# Inside the rig there is no way out, so all that is fetched is fetched first.
rehearse image build 1.30 1.31 --fetch-only
exec python "$(dirname "$0")/rig.py" once -- sh -c 'rehearse image build 1.30 1.31 && exec "$@"' sh "$@"
