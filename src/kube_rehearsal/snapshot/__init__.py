"""Reads a live cluster into a file. It is the only code that uses the user's kubeconfig."""
