"""The folder that a run writes its results into, without ever replacing a file of the user."""
