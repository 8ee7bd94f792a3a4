"""Arranges trials, and draws figures and verdicts from them."""
