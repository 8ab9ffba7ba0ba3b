"""Turns the objects that were read into objects that are safe to load into a throw-away cluster.

Start with objects.py, whose `prepare` calls most of the other modules in turn. as_is.py is its counterpart
for manifests that run with their own images. validation.py and cluster_size.py refuse bad input beforehand.
"""
