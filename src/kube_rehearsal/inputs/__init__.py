"""Turns the user's files into the description of a cluster that an engine can bring up.

Start with reader.py, which reads the files, and description.py, which decides what cluster they stand for.
disclosure.py decides which of the values on the command line may be written out. They use these packages:

- sources/ finds and reads files, dumps, support bundles and snapshots, and renders charts.
- nodegroups/ reads the node groups of eksctl, Terraform, Cluster API, Karpenter and our own format.
- fitted/ makes up nodes for manifests that come without any.
- focus/ cuts a description down to the workloads that --focus names.
- prepare/ turns the objects that were read into objects that are safe to load.
- values/ holds the values that the user supplies beside the files, and hides the sensitive ones.
"""
