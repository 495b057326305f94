"""Assigning nodes to partitions, and writing the renumbered store."""
