"""Stored columns to what a model trains on: feature matrices, labels and splits."""
