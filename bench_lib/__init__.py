"""A benchmark suite for PyTorch dataloaders."""
