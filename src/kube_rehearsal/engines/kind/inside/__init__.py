"""What runs inside containers. The Python programs here use the standard library alone."""
