"""Tells the files that a command wrote from those of the user, so that only the former are replaced."""
