"""The built-in cluster definitions."""
