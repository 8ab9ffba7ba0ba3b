"""Fetches and caches the programs that a rehearsal runs."""
