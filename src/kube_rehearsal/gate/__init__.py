"""Decides whether a result should fail a CI build, given rehearsal.toml and an earlier result as a baseline.

Read judgement.py first. statuses.py decides which findings are new, retesting.py whether a finding that is
gone was really fixed, and notes.py what in the settings needs updating.
"""
