"""Talks to the API server of a throw-away cluster, with objects as plain dicts.

client.py sends single requests. Read informer_cache.py first: it watches the cluster and keeps the
`ClusterState` that all other code reads.
"""
