"""Folds, grids, metrics and the search over them."""
