"""The parts of a Karpenter NodePool that say what its nodes are like."""
