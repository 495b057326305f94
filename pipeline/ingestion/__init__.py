"""Tables to numbered nodes and sorted edges, out of core."""
