"""The nightly gate: which findings fail a build."""
