"""Saves a live cluster's objects to a file, without their secrets. No other code uses the user's kubeconfig.

Start at saving.py. kubeconfig.py finds the context and its credentials, client.py sends the GET requests,
collection.py lists the kinds in resources.py, and redaction.py removes whatever could be secret.
"""
