"""Users' files in, typed Arrow batches out."""
