"""Folds, metrics and the error matrix."""
