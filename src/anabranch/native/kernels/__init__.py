"""Vectorised loops over arrays: fused nests and matrix products."""
