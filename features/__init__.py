"""Holds the built-in features, which `rehearse run` can run by name."""
