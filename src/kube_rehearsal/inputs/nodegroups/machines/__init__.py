"""Works out what a node of a given machine type has: its allocatable resources, labels and taints.

Start with sizing.py, which does so for every declared group. machine_types.py looks up a type's size, and
kubelets.py subtracts what is reserved. larger.py finds a type to propose when a pod does not fit.
"""
