"""Transforms learned from training rows: filling, scaling, kernels and trees."""
