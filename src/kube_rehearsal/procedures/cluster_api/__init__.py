"""Rehearses a cluster that Cluster API manages: real objects in real API servers, and modelled controllers.

bootstrap.py describes the running cluster in the objects that objects.py builds, and store.py reads, writes
and moves them. Read controller.py first, which changes the cluster when those objects are patched.
"""
