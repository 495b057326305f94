"""Trained models: their files, fitting them, and turning their outputs into users' tables."""
