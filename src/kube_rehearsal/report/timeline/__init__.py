"""Draws the timeline that checks/timeline.py derives from a history. Read svg.py first."""
