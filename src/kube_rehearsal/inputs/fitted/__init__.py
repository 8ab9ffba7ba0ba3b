"""Makes up nodes for manifests that come with neither Nodes nor node groups.

Start with nodes.py, which fits node groups to what requirements.py finds that the workloads need.
"""
