"""Reads Karpenter's NodePools and node classes as node groups.

Start with reader.py. nodepool.py parses one NodePool and finds the machine types that it allows, and
groups.py chooses the nodes that represent it in a rehearsal.
"""
