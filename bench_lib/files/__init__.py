"""Reads the files that users bring, as they saved them. Nothing here writes to those."""
