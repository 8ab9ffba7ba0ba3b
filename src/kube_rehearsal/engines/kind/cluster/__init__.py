"""Creates, upgrades, fails and removes the nodes of the cluster, each of which is a container.

Read control_plane.py and workers.py first. Both build on machines.py.
"""
