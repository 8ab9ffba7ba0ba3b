"""Finds the harm in a history, and words each finding's cause and fix. Each type of harm has one file.

- blockers.py: a drain cannot finish, as under a PodDisruptionBudget that allows no eviction. Read it first.
- outages.py: a workload has too few ready pods, or a Service has no ready endpoint.
- stranded.py: pods do not come back, or a Job fails.
- missed_injection.py: a pod gets past an injector that is down, and runs without its sidecar.
- refused_writes.py: admission keeps a node from being cordoned, uncordoned, tainted or deleted.
- data_loss.py: a volume, the files on a node or acknowledged writes are lost.
- dropped_requests.py: real requests fail although the workload stays up.
- control_plane.py: etcd loses its quorum, or the API is down.
- end_state.py: a watched upgrade leaves a node out of service, or has not finished.
- split_brain.py: a pod or a virtual machine runs twice.

Where a missing fact would decide whether there is harm, the same file asks the open question.
"""
