"""Looks inside a running loader for `diagnose`. It runs in the trial and in its workers."""
