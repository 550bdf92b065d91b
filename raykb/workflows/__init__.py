"""Whole experiments that make their own banks through `Bank`: the demo and `continual`."""
