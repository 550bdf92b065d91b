"""From a query's neighbors to an answer. `voter.Voter` is the way in.

    verdict   the weights of a query's neighbors, and the scores of the classes
    answer    a verdict as a user sees it, with its confidence
    burst     near-copies with one label, which count as one sample: its representative
    probe     one of the samples with the smallest ids, which are a random part of the bank

docs/accuracy.md has the method.
"""
