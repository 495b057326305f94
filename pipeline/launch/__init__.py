"""Starting processes, here or on Dask workers, and making sure that none outlives the run."""
