"""The data model: grids, bands, chunks and the per-pixel mapper."""
