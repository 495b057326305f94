"""What is kept on disk: immutable artifacts, their files, and the graph store."""
