"""Proposes fixes for a finding, from the facts of the rehearsal that showed it. Read by_finding.py first."""
