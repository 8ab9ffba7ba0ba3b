"""Finds the changes that remove findings, for `--fix`.

Read changes.py first, which defines a proposed fix. propose/ derives candidates from a finding, search.py
rehearses them in rounds and keeps those that pass, and output/ writes them as patches and into a copy of the
inputs. diff/ makes them in the files that the objects come from. run/fixing.py puts these together.
"""
