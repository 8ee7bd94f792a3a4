"""Watches what a loader delivers, for the audit. Like the timing loop, it sees only an iterable."""
