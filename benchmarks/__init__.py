"""dlbench under asv. The folders beside this file are no packages, so asv leaves them alone."""
