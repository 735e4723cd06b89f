"""Reference data: fractions from class maps and polygons, and samples from those."""
