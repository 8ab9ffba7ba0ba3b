"""Finds the objects and the clients that use an API which the upgrade removes.

Read judgement.py first. uses.py finds the API versions in the input, and removals.py knows which are served.
"""
