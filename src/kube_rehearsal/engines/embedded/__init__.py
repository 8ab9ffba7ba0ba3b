"""Runs a real Kubernetes control plane as local processes, with modelled nodes and no containers.

Read engine.py first, which puts these parts together:

- control_plane.py runs etcd and the Kubernetes binaries in a sandbox.py, with the settings in flags.py, and
  control_plane_nodes.py upgrades, replaces and fails them.
- kubelets.py, volume_attachments.py, node_monitor.py and webhooks.py model what does not really run.
- settling.py waits until the real controllers are done, and scheduling_queue.py feeds the real scheduler.
  These two make results repeat exactly.
"""
