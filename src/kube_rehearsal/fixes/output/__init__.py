"""Writes fixes out: as patches in fixes/, and applied to a copy of the inputs in fixed/.

Read patches.py first for the one, and copies.py for the other. folders.py puts both on the disk.
"""
