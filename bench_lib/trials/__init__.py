"""Trials: fresh processes that each hold one live loader, and their supervision.

`server`, `reaper`, `child`, `targets` and `checkout` run on the far side, perhaps in another
interpreter, and import only the standard library and torch.
"""
