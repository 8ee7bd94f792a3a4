"""Reads and writes `results/`."""
