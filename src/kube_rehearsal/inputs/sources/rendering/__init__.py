"""Renders Helm charts and kustomizations into objects, by running the real helm and kustomize binaries.

Read sandbox.py first: both binaries work on a temporary copy of the user's files, with no kubeconfig. helm.py
and kustomize.py are the entry points, and chart_copies.py and kustomization.py find the files that they need
to copy. remote.py provides the charts and git repositories that are named by an address.
"""
