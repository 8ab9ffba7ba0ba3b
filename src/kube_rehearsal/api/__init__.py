"""The implementation of the public API."""
