"""Decides what a real upgrade leaves to chance: node order, the scheduler's ties and replica counts.

One rehearsal tries one set of these choices, and a number called the seed names that set. A seed gets its
meaning from the cluster alone, just before the first drain, so any seed can be replayed by itself. First,
risks.py lists the workloads that an unfavourable node order could harm, each with the order that would do it.
Then seeds.py numbers the orders. Seed 0 takes the nodes by name. The next seeds each combine as many of the
unfavourable orders as they can. Up to three after those are favourable, which shows whether a finding can be
avoided at all, and every higher seed is random. Last, ordering.py applies the seed during the rehearsal.

node_orders.py knows which orders a provider can take, and forecast.py and scores.py estimate where evicted
pods land. All this only chooses what to rehearse, and a finding always comes from a real rehearsal.
Afterwards, checks/seed_search.py reads from the histories which seeds are still worth running.
"""
