"""Chooses what a real upgrade leaves to chance: the order of nodes, the scheduler's ties, and replica counts.

`risks` finds the workloads whose fate may depend on those, with the help of `forecast`. `plans` packs the
node orders that would hurt them into as few seeds as it can, and `luck` plays one seed in a rehearsal. All of
this only aims rehearsals. checks/seed_search.py reads from their histories which seeds are still worth
running.
"""
