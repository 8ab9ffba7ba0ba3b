"""The parts of Cluster API's objects that say what a node group is like."""
