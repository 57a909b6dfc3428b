"""A vector type for Numba, and the few operations that have to be written as LLVM code."""

import operator
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from cnn_cli.backends.cpu.machine import host

LANES = host().lanes
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_INDEX = ir.IntType(64)
_AHEAD = 512
"""How many floats ahead a product fetches weights, which the processor stops doing at each page."""


class VectorType(types.Type):
    def __init__(self, element: Any, layout: ir.VectorType) -> None:
        self.element, self.layout = element, layout
        super().__init__(f"vector({element})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.layout)


FLOATS = VectorType(types.float32, _FLOATS)
WORDS = VectorType(types.uint32, _WORDS)
MASK = VectorType(types.boolean, ir.VectorType(ir.IntType(1), LANES))
Vector = Any


def _splat(builder: Any, scalar: Any) -> Any:
    layout = ir.VectorType(scalar.type, LANES)
    first = builder.insert_element(layout(ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, _WORDS(None))


def _widen(context: Any, builder: Any, value: Any, given: Any, wanted: VectorType) -> Any:
    if given == wanted:
        return value
    return _splat(builder, context.cast(builder, value, given, wanted.element))


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(values))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values)


def _address(builder: Any, pointer: Any, *offsets: Any) -> Any:
    for offset in offsets:
        pointer = builder.gep(pointer, [offset])
    return pointer


def _read(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)


def _write(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)


def _define(operation: Any, on_floats: Any, on_words: Any, result: Any = None) -> None:
    """Give vectors an operator; a number on either side stands for a vector of it."""

    @type_callable(operation)
    def _(_context: Any) -> Callable[..., Any]:
        def typer(left: Any, right: Any) -> Any:
            vectors = [side for side in (left, right) if isinstance(side, VectorType)]
            return (result or vectors[0]) if vectors else None

        return typer

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = next(side for side in signature.args if isinstance(side, VectorType))
        sides = zip(values, signature.args, strict=True)
        left, right = (_widen(context, builder, *side, vector) for side in sides)
        return (on_floats if vector == FLOATS else on_words)(builder, left, right)

    for sides in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(operation, *sides)(lower)


def _fusable(name: str) -> Callable[..., Any]:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=["contract"])


for _operation in (operator.add, operator.iadd):
    _define(_operation, _fusable("fadd"), ir.IRBuilder.add)
_define(operator.sub, _fusable("fsub"), ir.IRBuilder.sub)
_define(operator.mul, _fusable("fmul"), ir.IRBuilder.mul)
_define(operator.truediv, ir.IRBuilder.fdiv, None)
_define(operator.xor, None, ir.IRBuilder.xor)
_define(operator.rshift, None, ir.IRBuilder.lshr)
for _operation, _sign in ((operator.lt, "<"), (operator.gt, ">"), (operator.eq, "==")):
    _define(
        _operation,
        lambda builder, left, right, sign=_sign: builder.fcmp_ordered(sign, left, right),
        lambda builder, left, right, sign=_sign: builder.icmp_unsigned(sign, left, right),
        MASK,
    )


def _primitive(result: Any, *wanted: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from kernels.

    Arguments are converted to the `wanted` types; None takes one as it is.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(_context: Any, *given: Any) -> Any:
            def generate(context: Any, builder: Any, _signature: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                for index, (have, want) in enumerate(zip(given[0], wanted, strict=True)):
                    if want == FLOATS:
                        values[index] = _widen(context, builder, values[index], have, FLOATS)
                    elif want is not None:
                        values[index] = context.cast(builder, values[index], have, want)
                return emit(builder, *values) or context.get_dummy_value()

            return result(types.StarArgTuple.from_types(given[0])), generate

        def variadic(context: Any, *given: Any) -> Any:
            return typer(context, given)

        return intrinsic(variadic)

    return decorate


_INT = types.int64


@_primitive(FLOATS, None, _INT)
def load(builder: Any, pointer: Any, index: Any) -> Any:
    return _read(builder, _address(builder, pointer, index))


@_primitive(types.void, None, _INT, FLOATS)
def store(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    _write(builder, _address(builder, pointer, index), value)


@_primitive(types.CPointer(types.float32), None, _INT)
def shifted(builder: Any, pointer: Any, floats: Any) -> Any:
    return _address(builder, pointer, floats)


@_primitive(FLOATS, FLOATS)
def splat(_builder: Any, value: Any) -> Any:
    return value


@_primitive(FLOATS, None, FLOATS, FLOATS)
def where(builder: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(mask, if_true, if_false)


@_primitive(FLOATS, FLOATS)
def sqrt(builder: Any, value: Any) -> Any:
    return _call(builder, "sqrt", value)


@_primitive(FLOATS, FLOATS)
def absolute(builder: Any, value: Any) -> Any:
    return _call(builder, "fabs", value)


@_primitive(FLOATS, FLOATS)
def as_exponent(builder: Any, value: Any) -> Any:
    """2 ** (n - 127), where n is the number in the lowest bits of `value`."""
    bits = builder.bitcast(value, _WORDS)
    return builder.bitcast(builder.shl(bits, _WORDS([23] * LANES)), _FLOATS)


@_primitive(FLOATS, FLOATS)
def lane_sum(builder: Any, value: Any) -> Any:
    """The sum of the lanes, in every lane."""
    for bit in range(LANES.bit_length() - 1):
        partners = _WORDS([lane ^ (1 << bit) for lane in range(LANES)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, partners))
    return value


@_primitive(WORDS)
def lane_numbers(_builder: Any) -> Any:
    return _WORDS(list(range(LANES)))


@_primitive(_INT, None, _INT)
def atomic_add(builder: Any, pointer: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", pointer, amount, "acq_rel")


@_primitive(_INT, None)
def atomic_load(builder: Any, pointer: Any) -> Any:
    return builder.load_atomic(pointer, "acquire", 8)


@_primitive(types.void, _INT, None, _INT)
def call_address(builder: Any, address: Any, words: Any, first: Any) -> None:
    """Call the C function at `address` with a pointer to `words[first]`."""
    kind = ir.FunctionType(ir.VoidType(), [words.type])
    builder.call(builder.inttoptr(address, kind.as_pointer()), [_address(builder, words, first)])


def product_tile(height: int, width: int, full: bool = False) -> Any:
    """The one inner product: `height` rows by `width` vectors of sums, held in registers.

    For rows `m` from `row` and steps `k` from `first` to `last`:
    c[c_rows[m] + columns[job + n]] (+)= bias[n] + sum(a[a_rows[m] + a_steps[k]] * b[k, n])
    If c is `cold`, its lines are fetched while the sums are worked out. A `full` tile
    skips the checks for rows past the end.
    """

    def emit(builder: Any, *values: Any) -> None:
        a, a_rows, a_steps, b, b_step, c, c_rows, columns, job, bias = values[:10]
        row, rows, first, last, accumulate, cold = values[10:]

        def entry(table: Any, *index: Any) -> Any:
            return builder.load(_address(builder, table, *index))

        lanes = [_INDEX(n * LANES) for n in range(width)]
        initial = [_read(builder, _address(builder, bias, lane)) for lane in lanes]
        numbers = [builder.add(row, _INDEX(m)) for m in range(height)]
        exists = [
            cgutils.true_bit if full else builder.icmp_signed("<", it, rows) for it in numbers
        ]
        # Rows past the end repeat the first one, and are not stored.
        numbers = [builder.select(*choice, row) for choice in zip(exists, numbers, strict=True)]
        starts = [_address(builder, a, entry(a_rows, number)) for number in numbers]
        sums = [[cgutils.alloca_once_value(builder, it) for it in initial] for _ in range(height)]

        def places() -> tuple[list[Any], list[Any]]:
            offsets = [entry(columns, job, _INDEX(n)) for n in range(width)]
            return [_address(builder, c, entry(c_rows, number)) for number in numbers], offsets

        with builder.if_then(cold):
            for target, offset in product(*places()):
                _prefetch(builder, _address(builder, target, offset), level=2)
        with cgutils.for_range(builder, last, start=first) as loop:
            step, b_row = entry(a_steps, loop.index), builder.mul(loop.index, b_step)
            vectors = [_read(builder, _address(builder, b, b_row, lane)) for lane in lanes]
            _prefetch(builder, _address(builder, b, b_row, _INDEX(_AHEAD)), level=1)
            for start, row_sums in zip(starts, sums, strict=True):
                factor = _splat(builder, entry(start, step))
                for total, vector in zip(row_sums, vectors, strict=True):
                    builder.store(
                        _call(builder, "fmuladd", factor, vector, builder.load(total)), total
                    )
            body = builder.block
        _keep_rolled(body.terminator)
        # Working these out before the loop would push its own pointers out of the registers.
        targets, offsets = places()

        with builder.if_else(accumulate) as branches:
            for adding, branch in zip((True, False), branches, strict=True):
                with branch:
                    for real, target, row_sums in zip(exists, targets, sums, strict=True):
                        with builder.if_then(real, likely=True):
                            for total, offset in zip(row_sums, offsets, strict=True):
                                _put(
                                    builder,
                                    _address(builder, target, offset),
                                    builder.load(total),
                                    adding,
                                )

    wanted = (None, None, None, None, _INT, None, None, None, _INT, None, _INT, _INT, _INT, _INT)
    return _primitive(types.void, *wanted, types.boolean, types.boolean)(emit)


def _keep_rolled(back_edge: Any) -> None:
    """Unrolling the tile's loop would push sums out of the registers."""
    module = back_edge.module
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, module.add_metadata(["llvm.loop.unroll.disable"])
    back_edge.set_metadata("llvm.loop", loop)


def _prefetch(builder: Any, pointer: Any, level: int) -> None:
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    # For reading, into that level of cache, as data.
    builder.call(function, [pointer, word(0), word(4 - level), word(1)])


def _put(builder: Any, pointer: Any, value: Any, adding: bool) -> None:
    _write(builder, pointer, builder.fadd(value, _read(builder, pointer)) if adding else value)


def winograd_transform(matrix: np.ndarray, adding: bool) -> Any:
    """target (+)= matrix @ source @ matrix.T, on a square of vectors with the given strides."""

    def emit(builder: Any, *values: Any) -> None:
        def cell(square: Any, row: int, column: int) -> Any:
            base, down, across = square
            steps = builder.mul(down, _INDEX(row)), builder.mul(across, _INDEX(column))
            return _address(builder, base, *steps)

        side = range(matrix.shape[1])
        halves = [
            _multiply(builder, matrix, [_read(builder, cell(values[:3], i, j)) for i in side])
            for j in side
        ]
        for i, row in enumerate(zip(*halves, strict=True)):
            for j, value in enumerate(_multiply(builder, matrix, list(row))):
                _put(builder, cell(values[3:], i, j), value, adding)

    return _primitive(types.void, None, _INT, _INT, None, _INT, _INT)(emit)


def _multiply(builder: Any, matrix: np.ndarray, vectors: list[Any]) -> list[Any]:
    """`matrix` times `vectors`, skipping zeros and sharing work between the points p and -p."""

    def combine(terms: list[tuple[float, Any]]) -> Any:
        (weight, total), *rest = sorted((it for it in terms if it[0]), key=lambda it: it[0] != 1)
        if weight != 1:
            total = builder.fmul(total, _FLOATS([weight] * LANES))
        for weight, vector in rest:
            total = _call(builder, "fmuladd", vector, _FLOATS([weight] * LANES), total)
        return total

    def mirrored(lines: np.ndarray, index: int) -> bool:
        return index + 1 < len(lines) and np.array_equal(abs(lines[index]), abs(lines[index + 1]))

    matrix, vectors = matrix.astype(float), list(vectors)
    for j in range(1, matrix.shape[1], 2):
        if mirrored(matrix.T, j):
            left, right = vectors[j : j + 2]
            vectors[j : j + 2] = builder.fadd(left, right), builder.fsub(left, right)
            matrix[:, j : j + 2] = matrix[:, j : j + 2] @ [[0.5, 0.5], [0.5, -0.5]]

    def row(weights: np.ndarray) -> Any:
        return combine(list(zip(weights.tolist(), vectors, strict=True)))

    results: list[Any] = []
    while (i := len(results)) < len(matrix):
        if mirrored(matrix, i):
            even, odd = row((matrix[i] + matrix[i + 1]) / 2), row((matrix[i] - matrix[i + 1]) / 2)
            results += [builder.fadd(even, odd), builder.fsub(even, odd)]
        else:
            results.append(row(matrix[i]))
    return results


def entry_point(name: str, function: str, parameters: list[Any]) -> str:
    """LLVM code for `name`, which calls `function` with arguments read from 64-bit words."""
    scalars = {types.int64: _INDEX, types.float32: ir.FloatType()}
    kinds = [scalars.get(parameter, _INDEX.as_pointer()) for parameter in parameters]
    module = ir.Module()
    callee = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), function)
    caller = ir.Function(module, ir.FunctionType(ir.VoidType(), [_INDEX.as_pointer()]), name)
    builder = ir.IRBuilder(caller.append_basic_block())
    words = [_address(builder, caller.args[0], _INDEX(index)) for index in range(len(kinds))]
    values = [
        builder.load(builder.bitcast(word, kind.as_pointer()))
        for word, kind in zip(words, kinds, strict=True)
    ]
    builder.call(callee, values)
    builder.ret_void()
    return str(module)
