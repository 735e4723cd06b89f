"""Satellite products, known by the names of their files."""
