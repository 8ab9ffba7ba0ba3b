"""Turns the history of a rehearsal into its result. Nothing here talks to a cluster.

Read verdict.py first. It judges one rehearsal, seed_search.py decides which other node orders to rehearse,
and whole_run.py joins the results of them all. They build on these:

- analysis/ works out what the history shows, such as each workload's ready pods over time.
- findings/ words each type of harm and its fix, such as a drain that a PodDisruptionBudget blocks.
- warnings.py has the warnings that the history gives.
- conclusion.py sorts all of that, and draws the verdict and the headline.
- input_rules/ and removed_apis/ read the input. What they report is recorded in the history.
- timeline.py draws the history as the rows that reports show.
"""
