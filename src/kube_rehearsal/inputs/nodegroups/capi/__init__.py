"""Reads node groups and the control plane from Cluster API's objects.

Start with reader.py. objects.py indexes the objects and picks the cluster, layout.py finds its groups of
machines, and groups.py turns each into a node group, with the help of bootstrap.py, infrastructure.py and
rollout.py. patches.py and go_template.py apply the patches of a ClusterClass.
"""
