"""Plots, the explorer and the HTML report."""
