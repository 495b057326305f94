"""Graphs in other tools' formats: OGB, TU and DGL."""
