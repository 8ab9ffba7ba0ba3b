"""Provides the container images that the nodes, the stand-ins, the prober and the balancer run.

Read node_images.py first. bases.py chooses the image to start from, which registry.py pulls. build.py is
needed only where no registry can be reached.
"""
