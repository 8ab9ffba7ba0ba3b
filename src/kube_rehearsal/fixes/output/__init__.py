"""Writes fixes out: as patches in fixes/, and applied to a copy of the inputs in fixed/.

Both are in the folder of results. Start at patches.py for fixes/, and at copies.py for fixed/. folders.py
writes both to the disk.
"""
