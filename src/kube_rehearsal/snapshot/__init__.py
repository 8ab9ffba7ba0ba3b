"""Saves a live cluster's objects to a file, without their secrets. No other code reads the user's kubeconfig.

Start at saving.py. kubeconfig.py finds the context and its credentials, login.py sets up the connections, and
client.py sends the GET requests. collection.py has lister.py list the kinds in resources.py, and redaction.py
removes whatever could be secret. references.py and parameters.py pick the ConfigMaps, Secrets and parameters
that other objects refer to.
"""
