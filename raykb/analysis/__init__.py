"""Judging a bank from its answers: evaluation, audits and reports."""
