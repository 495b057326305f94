"""What a model predicts: objectives and their metrics."""
