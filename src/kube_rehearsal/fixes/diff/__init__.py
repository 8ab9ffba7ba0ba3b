"""Turns the fixes that passed into one diff against the repository, which `git apply` takes.

Start at assembly.py. For each fix, origins.py lists the changes to files that might make it, with the help of
helm_values.py, overlays.py and variables.py. Each is made in a scratch copy of the repository, and is kept
only if comparison.py finds that the copy then reads as the objects that passed. unified.py writes the diff.
"""
