"""Gives k3s the rollout of RKE2, since the same controller upgrades both."""

from kube_rehearsal.procedures.rollouts.rke2 import PlanRollout

ROLLOUT = PlanRollout
