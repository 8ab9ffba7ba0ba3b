"""Models of the controllers that a rehearsal does not run."""
