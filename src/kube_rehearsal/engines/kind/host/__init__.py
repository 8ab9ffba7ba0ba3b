"""Deals with the machine that runs Docker: running commands, checking capacity, and cleaning up.

Read docker.py first, and then workspace.py, which makes sure that a cluster is removed in the end.
"""
