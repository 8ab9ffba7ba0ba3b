"""Reads the node groups of one cluster from its Terraform resources: eks.py for AWS, gke.py for Google Cloud
and aks.py for Azure. Read groups.py first, which holds what the three have in common.
"""
