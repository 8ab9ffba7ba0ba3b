"""Runs Gherkin features under pytest, for `rehearse run` and for plain `pytest`.

Read hooks.py first, which is the plugin's entry point. It hands each feature to collector.py, which loads
scenarios.py to run it. With --rehearsal-watched, watched.py stands in for the cluster.
"""
