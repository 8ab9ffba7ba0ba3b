"""Holds what both engines use.

Read model.py first. loader.py puts the input into a cluster, controllers.py and volumes.py stand in for
controllers that do not run, and expectations.py tells whether the real ones still have work to do.
"""
