"""A real control plane as local processes, with modelled nodes."""
