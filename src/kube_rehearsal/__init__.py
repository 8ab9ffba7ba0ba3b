"""Rehearse a Kubernetes upgrade on a throw-away cluster."""
