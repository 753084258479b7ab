"""A row of a matrix as one value in vector registers, which Numba does not offer by itself.

`lanes` is a tuple as long as a row. Its length is part of its type, so each width gets its own machine code.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from lsplm_spark.core.layout import LANES

_INT32 = ir.IntType(32)
_LINE = 64  # bytes of a cache line
_NEGLIGIBLE = 1e-18  # a smaller float32 may become subnormal in a product, which is slow


class _Vector(types.Type):
    """It is held in pieces: LLVM breaks one vector whose length is no power of two into scalars."""

    def __init__(self, dtype: types.Float, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"lsplm.{dtype}x{count}")

    @property
    def piece(self) -> ir.VectorType:
        element = ir.DoubleType() if self.dtype == types.float64 else ir.FloatType()
        return ir.VectorType(element, math.gcd(self.count, 2 * LANES))


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.piece, kind.count // kind.piece.count))


def aligned_zeros(rows: int, width: int) -> NDArray[np.float32]:
    """Zeros that start on a cache line, so that a row spans as few lines as it can."""
    flat = np.zeros(rows * width + _LINE, np.float32)
    skip = -flat.ctypes.data % _LINE // flat.itemsize
    return flat[skip : skip + rows * width].reshape(rows, width)


def _addresses(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, count: int) -> list[Any]:
    """Where each piece of a row lies."""
    piece = _Vector(kind.dtype, count).piece
    start = builder.gep(context.make_array(kind)(context, builder, matrix).data, [builder.mul(row, row.type(count))])
    first = builder.bitcast(start, piece.as_pointer())
    return [builder.gep(first, [_INT32(place)]) for place in range(count // piece.count)]


def _spread(builder: Any, piece: Any, scalar: Any) -> Any:
    first = builder.insert_element(piece(None), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, piece.count)(None))


def _piece_by_piece(builder: Any, operation: Any, *vectors: Any) -> Any:
    pieces = zip(*(cgutils.unpack_tuple(builder, vector) for vector in vectors), strict=True)
    return cgutils.pack_array(builder, [operation(*each) for each in pieces])


@intrinsic
def load_row(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    """`matrix[row]`."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, matrix, arguments[0], arguments[1], lanes.count)
        return cgutils.pack_array(builder, [builder.load(at, align=4) for at in addresses])

    return _Vector(matrix.dtype, lanes.count)(matrix, types.int64, lanes), emit


@intrinsic
def store_row(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    """`matrix[row] = vector`."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        for piece, at in enumerate(_addresses(context, builder, matrix, arguments[0], arguments[1], vector.count)):
            builder.store(builder.extract_value(arguments[2], piece), at, align=4)

    return types.void(matrix, types.int64, vector), emit


@intrinsic
def widened(_: Any, vector: Any) -> Any:
    """As float64."""
    result = _Vector(types.float64, vector.count)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _piece_by_piece(builder, lambda piece: builder.fpext(piece, result.piece), *arguments)

    return result(vector), emit


@intrinsic
def narrowed(_: Any, vector: Any) -> Any:
    """As float32, with zero for what is negligible."""
    result = _Vector(types.float32, vector.count)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def narrow(piece: Any) -> Any:
            is_negligible = builder.fcmp_ordered("<", builder.fmul(piece, piece), vector.piece(_NEGLIGIBLE**2))
            return builder.fptrunc(builder.select(is_negligible, vector.piece(None), piece), result.piece)

        return _piece_by_piece(builder, narrow, *arguments)

    return result(vector), emit


@intrinsic
def plus_scaled(_: Any, total: Any, scale: Any, vector: Any) -> Any:
    """`total + scale * vector`."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        scales, fused = _spread(builder, total.piece, arguments[1]), ["contract"]

        def add(left: Any, right: Any) -> Any:
            return builder.fadd(left, builder.fmul(scales, right, flags=fused), flags=fused)

        return _piece_by_piece(builder, add, arguments[0], arguments[2])

    return total(total, total.dtype, total), emit


@intrinsic
def stepped(_: Any, weights: Any, steps: Any, slopes: Any, ridge: Any) -> Any:
    """`weights - steps * (slopes + ridge * weights) / (1 + steps * ridge)`: a step with an implicit L2 penalty."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        flags = ["contract", "arcp", "ninf"]  # a reciprocal's estimate is several times as quick as a division

        def plus_product(first: Any, left: Any, right: Any) -> Any:
            return builder.fadd(first, builder.fmul(left, right, flags=flags), flags=flags)

        def step(weight: Any, length: Any, slope: Any, l2: Any) -> Any:
            damped = builder.fdiv(length, plus_product(weights.piece(1.0), length, l2), flags=flags)
            return builder.fsub(weight, builder.fmul(damped, plus_product(slope, l2, weight), flags=flags), flags=flags)

        return _piece_by_piece(builder, step, *arguments)

    return weights(weights, weights, weights, weights), emit


@intrinsic
def scaled(_: Any, scale: Any, vector: Any) -> Any:
    """`scale * vector`."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        scales = _spread(builder, vector.piece, arguments[0])
        return _piece_by_piece(builder, lambda piece: builder.fmul(scales, piece), arguments[1])

    return vector(vector.dtype, vector), emit


@intrinsic
def prefetch_row(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    """Start to load `matrix[row]` into the processor's cache."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        start = builder.bitcast(_addresses(context, builder, matrix, *arguments[:2], lanes.count)[0], cgutils.voidptr_t)
        for offset in range(0, lanes.count * matrix.dtype.bitwidth // 8, _LINE):
            builder.call(prefetch, [builder.gep(start, [_INT32(offset)]), _INT32(0), _INT32(3), _INT32(1)])

    return types.void(matrix, types.int64, lanes), emit
