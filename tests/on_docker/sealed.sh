#!/usr/bin/env bash
# Runs a command against the rig's Docker engine, with images for the versions in MINORS. The engine is gone afterwards.
set -euo pipefail
export MINORS=${MINORS:-1.33 1.34}
# As in the other tests, programs come from conda-forge alone.
for source in KUBERNETES ETCD KIND REGISTRY; do
  variable=KUBE_REHEARSAL_${source}_URL
  export "$variable=${!variable:-off}"
done
# Inside the rig there is no way out, so all that is fetched is fetched first.
# test_pulling.py needs crane, and the report of a run needs Allure.
python - <<'PYTHON'
from kube_rehearsal.binaries import nodejs, tools
from kube_rehearsal.plugin.suite import built_in

progress = tools.Progress()
tools.crane_binary(progress)
nodejs.npm_packages(built_in("reports"), "Allure", nodejs.find_node(progress), progress)
PYTHON
sh -c 'rehearse image build $MINORS --fetch-only'
exec python "$(dirname "$0")/rig.py" once -- sh -c 'rehearse image build $MINORS && exec "$@"' sh "$@"
