"""Reads node groups from Terraform source, state and plans, without running Terraform or using the network.

Start at reader.py. source.py (with the evaluator in hcl/) and show_json.py each turn their input into a list
of resources. clusters.py groups those into clusters and picks one, and clouds/ reads that cluster's node
groups.
"""
