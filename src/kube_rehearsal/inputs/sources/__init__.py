"""Finds and reads the user's files.

Start with files.py, which works out what each path is. objects.py takes the Kubernetes objects out of a
document, rendering/ runs Helm and Kustomize, and each other module reads one format.
"""
