"""Engines bring a cluster up and act on its machines."""
