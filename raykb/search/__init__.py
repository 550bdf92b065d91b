"""Top-k search on arrays, on a CPU or a GPU.

A search has two steps. A quick one proposes candidates: a pass over all samples for an exact
search, or a FAISS index for an approximate one. Then float64 cosines rank those candidates.

    matrix   vectors that were read together
    block    a matrix, and which of its rows are still samples
    tile     as many rows of a block as are scored in one go
    pick     a row's number, counted through the matrices of all the blocks being searched
"""
