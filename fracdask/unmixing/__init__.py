"""Fractions from a spectral library."""
