"""The rules of `add`: what the rows of a source do to the samples of a bank."""
