"""The timing loop and what surrounds it. It sees only an iterable.

A trial may run in an interpreter that has torch and nothing else, so every module here but
`resources` and `environment` imports only the standard library and torch.
"""
