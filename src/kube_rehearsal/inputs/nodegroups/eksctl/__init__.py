"""Reads node groups from an eksctl ClusterConfig. Start with reader.py; network.py has zones and subnets."""
