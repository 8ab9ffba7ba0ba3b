"""Takes machines down and brings them back, and repairs the cluster afterwards.

Read machines.py first, which fails nodes and control-plane nodes. hosts.py models the hypervisors under them,
and repairs.py has the steps of the runbook.
"""
