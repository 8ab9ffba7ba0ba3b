"""The `Rehearsal` class, and the code that implements its methods.

Start with rehearsal.py. session.py owns the cluster, plan.py checks an upgrade before anything changes, and
upgrades.py has the procedures carry it out. workloads.py, manifests.py and single_nodes.py have the smaller
steps of a runbook, selection.py finds the workloads that they name, and throughout.py watches claims
meanwhile. image_check/ asks registries for the images of pods that move.

watched.py answers the same questions from the history of a real upgrade, and watched_changes.py checks that
a scenario is about that upgrade.
"""
