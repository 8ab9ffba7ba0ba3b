"""Runs the input's workloads on real kubelets.

Usually each container is replaced by a stand-in: read stand_ins.py first, and then stand_in_loader.py.
as_is.py deploys manifests with their own images instead.
"""
