"""The built-in step vocabulary."""
