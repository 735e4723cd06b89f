"""Segments, their features and labels, and the way back to maps and polygons."""
