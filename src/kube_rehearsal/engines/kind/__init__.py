"""The kind engine runs a real cluster in Docker, with real kubelets, kubeadm upgrades and HTTP traffic.

Read engine.py first. It puts the packages together, each of which imports only from those below it:

    workloads/   runs the input's pods, as stand-ins or with their own images
    cluster/     creates, upgrades and fails the nodes
    traffic/     balances and probes the API and the Services
    images/      finds or builds the images that nodes and stand-ins run
    host/        talks to Docker, checks that a cluster fits, notices crashes, and cleans up
    inside/      holds the scripts that run in containers
"""
