"""Layer norm that is spelled out, as Keras writes it, and PyTorch before opset 17.

There are many spellings. So each value on the way is worked out as a polynomial in a pixel's
statistics, and becomes a layer when only `gain * centred / deviation + bias` is left.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnn_cli.graph.ops.normalization import LayerNorm
from cnn_cli.models.onnx.file import OnnxNode, UnsupportedError
from cnn_cli.models.onnx.steps import Step, follow, layer, shortest

Term = tuple[tuple[str, float], ...]
"""A product of factors, in sorted order. A deviation and its inverse come with their epsilon."""
Polynomial = dict[Term, Any]

_CENTRED, _MEAN, _VARIANCE = ("centred", 0.0), ("mean", 0.0), ("variance", 0.0)
_SQUARE = _CENTRED, _CENTRED
_MOST = 4
"""Terms, and factors in a term."""
_ELSEWHERE = "supported only as part of a layer norm"


@dataclass(frozen=True, eq=False)
class Statistic:
    """The action of a step, whose input is the map that is being normalised."""

    terms: Polynomial


def is_statistic(operand: Any) -> bool:
    return isinstance(operand, Step) and isinstance(operand.action, Statistic)


def combine(node: OnnxNode, kind: str, operands: list[Any], channels: int) -> Step:
    """`operands` are steps, and arrays with one value or one a channel."""
    x = next((it.inputs[0] for it in operands if is_statistic(it)), operands[0])
    node.file.spend(_MOST**2 * channels)
    terms = _evaluate(kind, *(_polynomial(it, x) for it in operands))
    if len(terms) > _MOST or any(len(term) > _MOST for term in terms):
        raise UnsupportedError(_ELSEWHERE)
    match sorted(filter(None, terms)):
        case [(("centred", _), ("inverse", eps)) as term]:
            arrays = (np.broadcast_to(terms.get(it, 0), channels) for it in (term, ()))
            return layer(node, [x], LayerNorm(shortest(eps)), *arrays)
    return follow(node, x, Statistic(terms), (x.shape[0], channels, *x.shape[2:]))


def _polynomial(operand: Any, x: Step) -> Polynomial:
    if operand is x:
        return {(_CENTRED,): 1.0, (_MEAN,): 1.0}
    if isinstance(operand, np.ndarray):
        return _sum([((), operand)])
    if is_statistic(operand) and operand.inputs == (x,):
        return dict(operand.action.terms)
    raise UnsupportedError(_ELSEWHERE)


def _evaluate(kind: str, a: Polynomial, b: Polynomial | None = None) -> Polynomial:
    if b is None:
        return _function(kind, a)
    if kind in ("Add", "Sub"):
        sign = 1 if kind == "Add" else -1
        return _sum([*a.items(), *((term, sign * it) for term, it in b.items())])
    if kind == "Max" and not b and list(a) == [(_VARIANCE,)] and np.all(a[_VARIANCE,] > 0):
        return a
    if kind == "Pow" and list(b) == [()] and np.all(b[()] == 2):
        b = a
    elif kind == "Div":
        b = _function("Reciprocal", b)
    elif kind != "Mul":
        raise UnsupportedError(_ELSEWHERE)
    return _sum((tuple(sorted(p + q)), a[p] * b[q]) for p in a for q in b)


def _function(kind: str, a: Polynomial) -> Polynomial:
    if kind == "Neg":
        return {term: -it for term, it in a.items()}
    if any(np.ptp(it) for it in a.values()):
        raise UnsupportedError(_ELSEWHERE)
    a = {term: float(np.ravel(it)[0]) for term, it in a.items()}
    match kind, sorted(a.items()):
        case "Sqrt", [((), eps), ((("variance", _),), 1)]:
            return {(("deviation", eps),): 1.0}
        case "Reciprocal", [((("deviation", eps),), factor)]:
            return {(("inverse", eps),): 1 / factor}
        case "Reciprocal", [((), factor)]:
            return {(): 1 / factor}
        case "ReduceMean", terms if all(it == _SQUARE or it.count(_CENTRED) < 2 for it in a):
            # Only `centred` differs among channels. Its mean is 0, and its square's the variance.
            means = (((_VARIANCE,) if term == _SQUARE else term, it) for term, it in terms)
            return _sum((term, it) for term, it in means if _CENTRED not in term)
    raise UnsupportedError(_ELSEWHERE)


def _sum(terms: Iterable[tuple[Term, Any]]) -> Polynomial:
    total: Polynomial = {}
    for term, factor in terms:
        total[term] = total.get(term, 0) + factor
    return {term: factor for term, factor in total.items() if np.any(factor)}
