"""Sends real requests to the API and to Services during a rehearsal, and records which of them fail.

The prober sends them through an HAProxy load balancer to the nodes. Read probing.py first.
"""
