"""A project with one loader, and its benchmarks."""
