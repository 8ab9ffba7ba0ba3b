"""Renders what the Argo CD and Flux objects of a repository deploy."""
