"""The static site that `dlbench report` builds from a results folder."""
