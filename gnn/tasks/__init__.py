"""What a model predicts: a level (which states are read) and an objective (how they are judged)."""
