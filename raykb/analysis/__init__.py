"""Judging a bank from its answers: evaluation, audits, reports, the demo and `continual`."""
