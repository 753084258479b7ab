"""A row of a matrix as one value in vector registers, which Numba does not offer by itself.

`lanes` is a tuple as long as a row. Its length is part of its type, so each width gets its own machine code.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from lsplm_spark.core.layout import LANES

_INT32 = ir.IntType(32)
_PIECE = ir.VectorType(ir.DoubleType(), LANES)


class _Vector(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(name=f"lsplm.float64x{count}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        # In pieces: LLVM breaks one vector whose length is no power of two into scalars.
        super().__init__(manager, kind, ir.ArrayType(_PIECE, kind.count // LANES))


def _addresses(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, count: int) -> list[Any]:
    """Where each piece of a row lies."""
    start = builder.gep(context.make_array(kind)(context, builder, matrix).data, [builder.mul(row, row.type(count))])
    first = builder.bitcast(start, ir.VectorType(context.get_data_type(kind.dtype), LANES).as_pointer())
    return [builder.gep(first, [_INT32(piece)]) for piece in range(count // LANES)]


def _spread(builder: Any, piece: Any, scalar: Any) -> Any:
    first = builder.insert_element(piece(None), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


@intrinsic
def load_row(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    """`matrix[row]`, widened to float64."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, matrix, arguments[0], arguments[1], lanes.count)
        return cgutils.pack_array(builder, [builder.fpext(builder.load(at, align=4), _PIECE) for at in addresses])

    return _Vector(lanes.count)(matrix, types.int64, lanes), emit


@intrinsic
def store_row(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    """`matrix[row] = vector`, for a float64 matrix."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        for piece, at in enumerate(_addresses(context, builder, matrix, arguments[0], arguments[1], vector.count)):
            builder.store(builder.extract_value(arguments[2], piece), at, align=8)

    return types.void(matrix, types.int64, vector), emit


@intrinsic
def plus_scaled(_: Any, total: Any, scale: Any, vector: Any) -> Any:
    """`total + scale * vector`."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        scales = _spread(builder, _PIECE, arguments[1])
        fused = ["contract"]
        pairs = zip(
            cgutils.unpack_tuple(builder, arguments[0]), cgutils.unpack_tuple(builder, arguments[2]), strict=True
        )
        sums = [builder.fadd(a, builder.fmul(scales, b, flags=fused), flags=fused) for a, b in pairs]
        return cgutils.pack_array(builder, sums)

    return total(total, types.float64, vector), emit


@intrinsic
def step_row(_: Any, state: Any, row: Any, l2: Any, kind: Any, slopes: Any, scalars: Any, lanes: Any) -> Any:
    """Update one row of `state`, which is (weights, curvature, steps), given `scalars` (value, share). All are float32.

    `slopes` has two rows, the derivatives and the curvatures by the logits:

        weights = (weights - steps · value · derivatives) / (1 + steps · share · l2[kind])
        curvature += value² · curvatures
    """

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        matrices, at_row, strengths, at_kind, given, numbers, _ = arguments
        piece = ir.VectorType(ir.FloatType(), LANES)
        value, share = (_spread(builder, piece, each) for each in cgutils.unpack_tuple(builder, numbers))
        times = builder.fmul
        places = [(matrix, at_row) for matrix in cgutils.unpack_tuple(builder, matrices)]
        places += [(strengths, at_kind), (given, at_row.type(0)), (given, at_row.type(1))]
        for at in zip(*(_addresses(context, builder, slopes, *place, lanes.count) for place in places), strict=True):
            weights, curvature, steps, ridge, derivatives, curvatures = (builder.load(each, align=4) for each in at)
            moved = builder.fsub(weights, times(steps, times(value, derivatives)))
            shrinkage = builder.fadd(piece([1.0] * LANES), times(steps, times(share, ridge)))
            builder.store(builder.fdiv(moved, shrinkage), at[0], align=4)
            builder.store(builder.fadd(curvature, times(times(value, value), curvatures)), at[1], align=4)

    return types.void(
        state, types.int64, l2, types.int64, slopes, types.containers.UniTuple(types.float32, 2), lanes
    ), emit


@intrinsic
def prefetch_row(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    """Start to load `matrix[row]` into the processor's cache."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        pieces_a_line = 512 // (LANES * matrix.dtype.bitwidth)
        for at in _addresses(context, builder, matrix, arguments[0], arguments[1], lanes.count)[::pieces_a_line]:
            builder.call(prefetch, [builder.bitcast(at, cgutils.voidptr_t), _INT32(0), _INT32(3), _INT32(1)])

    return types.void(matrix, types.int64, lanes), emit
