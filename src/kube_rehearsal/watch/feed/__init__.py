"""Reads a live cluster for `rehearse watch`, and keeps reading through restarts, new logins and sleep.

Start at feed.py. updates.py declares what it hands to the watcher.
"""
