"""Renders what the Argo CD and Flux objects of a repository deploy, as those tools would.

An Application, an ApplicationSet, a HelmRelease and a Flux Kustomization are called deployers here.

- selection.py finds the deployers that a cluster starts from, and decides which other files are still read.
  candidates.py lists what it chooses from, starts.py sees which of those no other deployer brings, and
  environments.py tells several clusters apart by their folders.
- following.py has one_deployer.py render each deployer, and then the deployers among what that gives.
  destinations.py chooses among the clusters that they deploy to.
- argo_cd.py, application_sets.py and the flux_*.py files turn a deployer's fields into sources to render.
- repositories.py decides which folder an address stands for.
- releases.py hands the result to the reader, and questions.py asks about whatever could not be rendered.
"""
