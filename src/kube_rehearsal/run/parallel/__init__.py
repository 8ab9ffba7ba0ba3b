"""Splits a run over workers on this machine or others, and over the shards of a CI pipeline."""
