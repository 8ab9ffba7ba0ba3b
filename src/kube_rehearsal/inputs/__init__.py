"""Turns the user's files into a cluster description."""
