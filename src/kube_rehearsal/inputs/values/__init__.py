"""Holds the values that the user supplies beside the files, and keeps sensitive values out of the output.

Start with supplied.py. `rehearse --help` imports it, so this file must import nothing.
"""
