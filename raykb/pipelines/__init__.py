"""Whole jobs, run in this process or through Ray Data."""
