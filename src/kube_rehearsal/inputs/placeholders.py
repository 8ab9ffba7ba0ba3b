"""Fills ${NAME} in the templates of node groups, as envsubst and clusterctl do."""
