"""A new store from the last one and the files that have changed since."""
