"""Carries out what an operator or a provider does to a cluster: upgrades, drains, failures and repairs.

A procedure is a generator that yields what it waits for (`Sleep` or `Until`), and runner.py runs procedures
on the rehearsal clock. Read upgrade.py first. It upgrades the control plane and hands each node group to a
rollout in rollouts/. A rollout empties each node with drain.py, which is where evictions are retried.
ordering/ decides what a real upgrade leaves to chance, such as the order of the nodes.
"""
