"""Fixed-width vectors for compiled loops.

Numba's auto-vectoriser cannot hold a row of lanes in registers from one feature to the next. These
are LLVM's portable vectors, which LLVM splits into whatever registers the processor has.

A vector's width must be part of a loop's signature, so it travels as a `Width`: a tuple whose length
is the number. Offsets count elements from the start of a contiguous array and are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Width = tuple[bool, ...]
Vec = Any  # a `Vector`, in a compiled loop's annotations
REGISTER_BYTES = 64 if binding.get_host_cpu_features().get("avx512f") else 32
_INT32 = ir.IntType(32)


def width(count: int) -> Width:
    return (False,) * count


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _emit(result: Any, arguments: tuple[Any, ...], body: Callable[..., Any]) -> Any:
    """An intrinsic's signature and code, from `body(context, builder, *values)`."""
    return result(*arguments), lambda context, builder, _, values: body(context, builder, *values)


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _suffix(vector: Vector) -> str:
    return f"v{vector.count}f{vector.dtype.bitwidth}"


def _shuffle(builder: Any, value: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT32, len(picks)), picks))


def _splat(builder: Any, scalar: Any, count: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _INT32(0))
    return _shuffle(builder, single, [0] * count)


def _first(builder: Any, wanted: Any, count: int) -> Any:
    ramp = ir.Constant(ir.VectorType(_INT32, count), list(range(count)))
    return builder.icmp_signed("<", ramp, _splat(builder, wanted, count))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, target: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(target).as_pointer())


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """`value` itself if it is a vector, else the scalar in every element."""
    if isinstance(kind, Vector):
        return value
    return _splat(builder, context.cast(builder, value, kind, vector.dtype), vector.count)


@intrinsic
def load(_: Any, array: Any, offset: Any, size: Any) -> Any:
    vector = Vector(array.dtype, len(size))

    def body(context: Any, builder: Any, data: Any, at: Any, _: Any) -> Any:
        return builder.load(_address(context, builder, array, data, at, vector), align=1)

    return _emit(vector, (array, types.intp, size), body)


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any, size: Any) -> Any:
    """The first `count` elements and zeros after them. Memory past those elements is not touched."""
    vector = Vector(array.dtype, len(size))

    def body(context: Any, builder: Any, data: Any, at: Any, wanted: Any, _: Any) -> Any:
        mask = _first(builder, wanted, vector.count)
        zeros = ir.Constant(context.get_value_type(vector), None)
        address = _address(context, builder, array, data, at, vector)
        name = f"llvm.masked.load.{_suffix(vector)}.p0"
        return _call(builder, name, zeros.type, address, _INT32(1), mask, zeros)

    return _emit(vector, (array, types.intp, types.int32, size), body)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def body(context: Any, builder: Any, data: Any, at: Any, value: Any) -> None:
        builder.store(value, _address(context, builder, array, data, at, vector), align=1)

    return _emit(types.void, (array, types.intp, vector), body) if vector.dtype == array.dtype else None


@intrinsic
def store_first(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    def body(context: Any, builder: Any, data: Any, at: Any, wanted: Any, value: Any) -> None:
        address, mask = _address(context, builder, array, data, at, vector), _first(builder, wanted, vector.count)
        _call(builder, f"llvm.masked.store.{_suffix(vector)}.p0", ir.VoidType(), value, address, _INT32(1), mask)

    return _emit(types.void, (array, types.intp, types.int32, vector), body) if vector.dtype == array.dtype else None


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching an element's cache line. Any offset is safe."""

    def body(context: Any, builder: Any, data: Any, at: Any) -> None:
        address = _address(context, builder, array, data, at, types.uint8)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return _emit(types.void, (array, types.intp), body)


@intrinsic
def full(_: Any, array: Any, scalar: Any, size: Any) -> Any:
    """A vector of the array's element type with `scalar` in every element."""
    vector = Vector(array.dtype, len(size))
    return _emit(vector, (array, scalar, size), lambda c, b, _, x, __: _as_vector(c, b, x, scalar, vector))


@intrinsic
def cast(_: Any, vector: Any, array: Any) -> Any:
    """The vector in the array's element type."""
    result = Vector(array.dtype, vector.count)

    def body(context: Any, builder: Any, value: Any, _: Any) -> Any:
        convert = builder.fpext if result.dtype.bitwidth > vector.dtype.bitwidth else builder.fptrunc
        return value if result == vector else convert(value, context.get_value_type(result))

    return _emit(result, (vector, array), body)


@intrinsic
def fma(_: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """factor * vector + addend, where `factor` may be a scalar."""

    def body(context: Any, builder: Any, a: Any, b: Any, c: Any) -> Any:
        a = _as_vector(context, builder, a, factor, vector)
        return _call(builder, f"llvm.fmuladd.{_suffix(vector)}", a.type, a, b, c)

    return _emit(vector, (factor, vector, addend), body)


@intrinsic
def exact_fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c on float64 scalars, rounded once."""
    double = types.float64
    return _emit(double, (double,) * 3, lambda _, b, *x: _call(b, "llvm.fma.f64", x[0].type, *x))


@intrinsic
def where(_: Any, mask: Any, vector: Any, other: Any) -> Any:
    """`vector` where the mask is set, else `other`, which may be a scalar."""

    def body(context: Any, builder: Any, chosen: Any, a: Any, b: Any) -> Any:
        return builder.select(chosen, a, _as_vector(context, builder, b, other, vector))

    return _emit(vector, (mask, vector, other), body)


@intrinsic
def magnitude(_: Any, vector: Any) -> Any:
    return _emit(vector, (vector,), lambda _, b, x: _call(b, f"llvm.fabs.{_suffix(vector)}", x.type, x))


def _limit(comparison: str, vector: Vector, limit: Any) -> Any:
    def body(context: Any, builder: Any, value: Any, end: Any) -> Any:
        end = _as_vector(context, builder, end, limit, vector)
        return builder.select(builder.fcmp_ordered(comparison, value, end), value, end)

    return _emit(vector, (vector, limit), body)


at_most = intrinsic(lambda _, vector, limit: _limit("<", vector, limit))
at_least = intrinsic(lambda _, vector, limit: _limit(">", vector, limit))


@intrinsic
def float_bits(_: Any, number: Any) -> Any:
    """Those of a float64, as an integer."""
    return _emit(types.int64, (types.float64,), lambda _, b, x: b.bitcast(x, ir.IntType(64)))


@intrinsic
def exponent(_: Any, vector: Any) -> Any:
    """The exponent field of each float64, as a float64."""

    def body(_: Any, builder: Any, x: Any) -> Any:
        whole, short = (ir.VectorType(ir.IntType(bits), vector.count) for bits in (64, 32))
        field = builder.lshr(builder.bitcast(x, whole), ir.Constant(whole, [52] * vector.count))
        return builder.sitofp(builder.trunc(field, short), x.type)

    return _emit(vector, (vector,), body)


@intrinsic
def any_set(_: Any, mask: Any) -> Any:
    whole = ir.IntType(mask.count)
    return _emit(types.boolean, (mask,), lambda _, b, x: b.icmp_unsigned("!=", b.bitcast(x, whole), whole(0)))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a power of two of elements."""

    def body(_: Any, builder: Any, value: Any) -> Any:
        while half := value.type.count // 2:
            value = builder.fadd(_shuffle(builder, value, range(half)), _shuffle(builder, value, range(half, 2 * half)))
        return builder.extract_element(value, _INT32(0))

    return _emit(vector.dtype, (vector,), body)


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """e to the power of elements that are hardly above 0. Results near the subnormal range are 0."""
    fraction, bias, terms, lowest = (23, 127, 7, -80) if vector.dtype.bitwidth == 32 else (52, 1023, 13, -690)

    def body(_: Any, builder: Any, x: Any) -> Any:
        def constant(number: float, kind: Any = x.type) -> Any:
            return ir.Constant(kind, [number] * vector.count)

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return _call(builder, f"llvm.fmuladd.{_suffix(vector)}", x.type, a, b, c)

        # e^x = 2^n * e^r with |r| <= ln(2) / 2. Adding `rounder` leaves n's exponent field in the lowest bits.
        rounder, short_ln2 = constant(1.5 * 2**fraction + bias), 355 / 512
        rounded = multiply_add(x, constant(1 / math.log(2)), rounder)
        n = builder.fsub(rounded, rounder)
        r = multiply_add(n, constant(short_ln2 - math.log(2)), multiply_add(n, constant(-short_ln2), x))
        series = constant(1 / math.factorial(terms - 1))
        for power in reversed(range(terms - 1)):
            series = multiply_add(series, r, constant(1 / math.factorial(power)))
        whole = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.count)
        scale = builder.bitcast(builder.shl(builder.bitcast(rounded, whole), constant(fraction, whole)), x.type)
        return builder.select(builder.fcmp_ordered("<", x, constant(lowest)), constant(0), builder.fmul(series, scale))

    return _emit(vector, (vector,), body)


def _define_operator(symbol: Any, build: Callable[..., Any], compares: bool = False) -> None:
    """Let `vector <symbol> vector` and `vector <symbol> scalar` compile."""

    def result_type(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return Vector(types.boolean, left.count) if compares else left
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = signature.args
        return build(builder, values[0], _as_vector(context, builder, values[1], right, left))

    type_callable(symbol)(lambda _: result_type)
    lower_builtin(symbol, Vector, Vector)(lower)
    lower_builtin(symbol, Vector, types.Number)(lower)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(operator.or_, ir.IRBuilder.or_)
_define_operator(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), compares=True)
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)
_define_operator(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), compares=True)
