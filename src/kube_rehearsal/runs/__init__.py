"""Whole commands, for the terminal and for Python: rehearsals, and the files that they leave."""
