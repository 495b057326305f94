"""Starting ranks, and making sure that none outlives the run."""
