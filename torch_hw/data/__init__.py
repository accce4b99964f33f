"""Matrices, labels, and the readers and writers of data files."""
