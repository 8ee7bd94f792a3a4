"""Finds out whether `ImageBatches` could replace a loader's dataset, and tries it in its place."""
