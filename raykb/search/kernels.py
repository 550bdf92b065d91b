"""Loops over float16 rows, which Numba compiles for this machine's CPU on first use.

No library multiplies float16 by float32 at the speed of memory, or 16-bit integers at twice the
speed of float32. Numba has no float16, so rows come as their bits, in uint16.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

STEPS = 32_000  # The int16 that stands for 1. A product of unit vectors then fits 32 bits.
# How many one step of the integer product takes. Its sums fill 12 of AVX2's 16 registers.
ROWS, QUERIES = 6, 16
_LANES = 8
_CACHED_ROWS = 32 * ROWS


@intrinsic
def _widen(_: Any, bits: Any) -> Any:
    """The float32 with the value of the float16 that has those bits."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return code.fpext(code.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return types.float32(types.uint16), emit


@njit(nogil=True, fastmath={"reassoc", "contract"})
def float_products(rows: np.ndarray, queries: np.ndarray, out: np.ndarray) -> None:
    """Writes the product of every row with every query into `out`, float32 [rows, queries]."""
    for row in range(len(rows)):
        for query in range(len(queries)):
            total = np.float32(0)
            for n in range(rows.shape[1]):
                total += _widen(rows[row, n]) * queries[query, n]
            out[row, query] = total


@njit(nogil=True, fastmath={"reassoc", "contract"})
def paired_products(
    rows: np.ndarray, positions: np.ndarray, queries: np.ndarray, query_numbers: np.ndarray
) -> np.ndarray:
    """float64 [pairs]: `rows[positions[n]]` times `queries[query_numbers[n]]`, for each n."""
    products = np.empty(len(positions))
    for pair in range(len(positions)):
        row, query, total = rows[positions[pair]], queries[query_numbers[pair]], 0.0
        for n in range(len(row)):
            total += _widen(row[n]) * query[n]
        products[pair] = total
    return products


@intrinsic
def _multiply_step(_: Any, rows: Any, first: Any, panel: Any, out: Any, corner: Any) -> Any:
    """Writes ROWS of `rows` times `panel` into `out`, from the flat index `corner`.

    Each int32 of both holds two int16. These are plain vector operations, which LLVM turns into the
    CPU's multiply-add of pairs.
    """
    words, floats = (ir.VectorType(kind, _LANES) for kind in (ir.IntType(32), ir.FloatType()))
    halves, products = (ir.VectorType(ir.IntType(bits), 2 * _LANES) for bits in (16, 32))
    evens, odds = (words(list(range(start, 2 * _LANES, 2))) for start in (0, 1))
    number, zeros, columns = ir.IntType(64), words(None), range(0, QUERIES, _LANES)

    def emit(context: Any, code: Any, signature: Any, given: Any) -> None:
        left, right, result = (
            context.make_array(signature.args[n])(context, code, given[n]) for n in (0, 2, 3)
        )
        pairs, width = (code.extract_value(array.shape, 1) for array in (left, result))

        def at(array: Any, line: Any, length: Any, column: Any, kind: Any) -> Any:
            offset = code.add(code.mul(line, length), column)
            return code.bitcast(code.gep(array.data, [offset]), kind.as_pointer())

        def multiply_pairs(one: Any, other: Any) -> Any:
            both = code.mul(*(code.sext(code.bitcast(x, halves), products) for x in (one, other)))
            return code.add(*(code.shuffle_vector(both, both, each) for each in (evens, odds)))

        sums = {
            (r, c): cgutils.alloca_once_value(code, zeros) for r in range(ROWS) for c in columns
        }
        with cgutils.for_range(code, pairs) as loop:
            for (row, column), total in sums.items():
                line = code.add(given[1], number(row))
                pair = code.load(at(left, line, pairs, loop.index, words.element))
                broadcast = code.shuffle_vector(
                    code.insert_element(zeros, pair, number(0)), zeros, zeros
                )
                queries = code.load(
                    at(right, loop.index, number(QUERIES), number(column), words), align=4
                )
                code.store(code.add(code.load(total), multiply_pairs(broadcast, queries)), total)
        for (row, column), total in sums.items():
            scores = code.fmul(code.sitofp(code.load(total), floats), floats([STEPS**-2] * _LANES))
            place = code.add(given[4], number(column))
            code.store(scores, at(result, number(row), width, place, floats), align=4)

    return types.void(rows, types.intp, panel, out, types.intp), emit


def panels(queries: np.ndarray) -> np.ndarray:
    """Unit queries as `integer_products` reads them: int32 [panels, pairs, QUERIES]."""
    padding = (0, -len(queries) % QUERIES), (0, queries.shape[1] % 2)
    pairs = np.pad(np.rint(queries * STEPS).astype(np.int16), padding).view(np.int32)
    return np.ascontiguousarray(pairs.reshape(-1, QUERIES, pairs.shape[1]).transpose(0, 2, 1))


@njit(nogil=True)
def integer_products(rows: np.ndarray, scales: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Multiplies after rounding to int16. Returns float32 [rows, queries], padded on both axes."""
    out = np.empty((len(rows) + ROWS, len(queries) * QUERIES), np.float32)
    codes = np.zeros((_CACHED_ROWS, 2 * queries.shape[1]), np.int16)
    pairs = codes.view(np.int32)
    for start in range(0, len(rows), _CACHED_ROWS):
        count = min(_CACHED_ROWS, len(rows) - start)
        for row in range(count):
            source, target = rows[start + row], codes[row]
            factor = scales[start + row] * np.float32(STEPS)
            for n in range(len(source)):
                target[n] = np.int32(np.rint(_widen(source[n]) * factor))
        for number, panel in enumerate(queries):
            for first in range(0, count, ROWS):
                corner = (start + first) * out.shape[1] + number * QUERIES
                _multiply_step(pairs, first, panel, out, corner)
    return out
