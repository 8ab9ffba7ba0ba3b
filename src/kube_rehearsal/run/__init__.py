"""A whole run of a command, from its options to its folder of results.

Read driver.py first, and then one_cluster.py and one_rehearsal.py. spec.py declares the options.
"""
