"""Dated series: smoothing, composites, years, seasons and trends."""
