"""Trends of tables of areas."""
