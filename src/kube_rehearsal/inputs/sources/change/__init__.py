"""Applies a repository's objects to a dump, and works out the cluster as it is once that has settled.

Start with applying.py. merging.py lays one manifest over its dumped namesake, pruning.py finds what Argo CD,
Flux or Helm would delete, and workloads.py and operands.py do what the controllers would do next. Only the
pods that have no node left to stay on are left to the real scheduler, which placement.py decides.
"""
