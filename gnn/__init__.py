"""Graph neural networks on arrays: sampling, layers, training and inference."""
