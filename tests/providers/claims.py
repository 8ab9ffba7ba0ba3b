"""Each Then step of steps/operations.py: a text, and the message that it fails with, if it does."""

_HELD = '"{}" held its node for about {}, and then the provider {}'.format
AFTER_A_MIXED_UPGRADE = [
    ('the operation ends as "failed"', None),
    ('the operation ends as "done"', "it is failed"),
    ("the operation is still running", "it is failed"),
    ('rolling back is refused, naming "blue-green"', None),
    ('rolling back is refused, naming "deleted"', "another reason"),
    ('rolling the control plane back is refused, naming "has not been upgraded"', None),
    ('rolling the control plane back is refused, naming "etcd"', "another reason"),
    ('"on-capi" held its node for ever', None),
    ('"on-aks" held its node for ever', "for 1800 seconds"),
    ('"bystander" held its node for ever', "held no node up"),
    (_HELD("on-aks", "30 minutes", "quarantined the node"), None),
    (_HELD("on-aks", "30 minutes", "failed"), "ended as quarantined"),
    (_HELD("on-gke", "1 hour", "forced it out"), None),
    (_HELD("on-gke", "45 minutes", "forced it out"), "for 3600 seconds"),
    (_HELD("on-capi", "1 hour", "failed"), "for ever"),
    ("the upgrade needed 2 extra nodes", None),
    ("the upgrade needed 3 extra nodes", "it needed 2"),
    ("the upgrade needed at most 3 extra nodes", None),
    ("the upgrade needed at most 1 extra node", "it needed 2"),
    ('the pods of "on-gke" were moved 1 time', None),
    ('the pods of "on-gke" were moved 2 times', "moved 1 times"),
    ('the pods of "on-gke" were moved at most 2 times', None),
    ('the pods of "on-gke" were moved at most 0 times', "moved 1 times"),
    ("2 nodes were drained at once", None),
    ("3 nodes were drained at once", "2 were"),
    ("at most 3 nodes were drained at once", None),
    ("at most 1 node was drained at once", "2 were"),
]
DURING_BLUE_GREEN = [("the operation is still running", None), ("rolling back is refused", "was rolled back")]
ALL = [*AFTER_A_MIXED_UPGRADE, *DURING_BLUE_GREEN]
