"""The parts of a Zarr store, and the places that hold one."""
