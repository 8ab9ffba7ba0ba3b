"""Reads the files that declare node groups, and turns them into one ClusterDefinition.

Start with reader.py. It hands each file to the reader for its format: own_format.py, eksctl/, terraform/,
capi/ (Cluster API) or karpenter/. Those describe groups with the types in declared.py, and machines/ then
works out each group's allocatable resources, labels and taints.
"""
