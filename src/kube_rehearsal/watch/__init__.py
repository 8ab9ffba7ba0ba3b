"""Follows a live cluster while someone else upgrades it, and records its history. It only reads.

Start at watcher.py. It applies what feed/ reads to the cluster's state, so that the same recorder as in a
rehearsal writes the events. A rehearsal knows why a pod or a drain waits because it sends the requests
itself. Here drains.py and waiting_pods.py infer that. preflight.py says go or no-go before the upgrade,
progress.py says when it is over, and probes.py sends the requests of --probe.
"""
