"""Whole experiments, built on scratch banks."""
