"""Cuts a cluster down to the workloads that --focus names, whichever engine will run it.

Start with cut.py. workloads.py decides which workloads stay, and nodes.py which nodes. usage.py keeps taken
what the cut pods took of nodes and quotas. All of them read the pods as pods.py lists them.
"""
