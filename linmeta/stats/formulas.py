"""Formulas and conditions, read from text or SymPy and evaluated on arrays. No text is ever run as code."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import sympy
from sympy.logic.boolalg import Boolean

from linmeta.core.arrays import Array

Formula: TypeAlias = str | sympy.Expr
Conditions: TypeAlias = str | Boolean | Iterable[str | Boolean] | None
Variables = Mapping[str, Array]

_LONGEST = 1000  # characters
# SymPy takes powers of whole numbers exactly, however long that takes. Larger numbers become floats.
_LARGEST_EXACT = 10_000
_LAMBDA = "lambda__"  # Python reserves the word
_AS_PYTHON = str.maketrans(
    {"^": "**", "{": "(", "}": ")", "²": "**2", "≤": "<=", "≥": ">=", "≠": "!="}
    | {"\N{MINUS SIGN}": "-", "\N{MIDDLE DOT}": "*", "\N{MULTIPLICATION SIGN}": "*"}
)
_BARE_FRACTION = re.compile(r"\*\* ?(-? ?\d+) ?/ ?(\d+)(?![\d.]| ?\*\*)")

_FUNCTIONS: dict[str, Callable[..., sympy.Basic]] = {
    "sqrt": lambda x: sympy.sqrt(x),
    "exp": sympy.exp,
    "log": sympy.log,
    "ln": sympy.log,
    "log2": lambda x: sympy.log(x, 2),
    "log10": lambda x: sympy.log(x, 10),
    "abs": sympy.Abs,
    "min": lambda x, *others: sympy.Min(x, *others),
    "max": lambda x, *others: sympy.Max(x, *others),
}
_OPERATORS: dict[type, Callable[..., sympy.Basic]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: sympy.Not,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
    ast.Lt: sympy.Lt,
    ast.LtE: sympy.Le,
    ast.Gt: sympy.Gt,
    ast.GtE: sympy.Ge,
    ast.Eq: sympy.Eq,
    ast.NotEq: sympy.Ne,
}
_PAIRWISE: dict[type, Callable[[Any, Any], Array]] = {
    sympy.Add: np.add,
    sympy.Mul: np.multiply,
    sympy.Pow: np.power,
    sympy.Min: np.minimum,
    sympy.Max: np.maximum,
    sympy.And: np.logical_and,
    sympy.Or: np.logical_or,
    sympy.Lt: np.less,
    sympy.Le: np.less_equal,
    sympy.Gt: np.greater,
    sympy.Ge: np.greater_equal,
    sympy.Eq: np.equal,
    sympy.Ne: np.not_equal,
}
_SINGLE: dict[type, Callable[[Any], Array]] = {
    sympy.exp: np.exp,
    sympy.log: np.log,
    sympy.Abs: lambda x: x * np.sign(np.real(x)),  # keeps the complex step that differentiates it
    sympy.Not: np.logical_not,
}


def parse(formula: Formula) -> sympy.Expr:
    """A formula as a SymPy expression, in which every name is a plain symbol."""
    expression = _read(formula)
    if not isinstance(expression, sympy.Expr):
        raise ValueError(f"The formula must be a quantity; {formula!r} is a condition, which belongs in where=.")
    return expression


def parse_conditions(where: Conditions) -> list[Boolean]:
    """The conditions that must all be met, one for each part of an ``and``."""
    if where is None:
        return []
    conditions = []
    for given in where if isinstance(where, Iterable) and not isinstance(where, str) else [where]:
        condition = _read(given)
        if isinstance(condition, sympy.Expr):
            raise ValueError(f"where takes comparisons, such as 'm >= 4*r'; got {given!r}.")
        conditions += sorted(sympy.And.make_args(condition), key=str)
    return conditions


def names_in(*expressions: sympy.Basic) -> list[str]:
    return sorted({symbol.name for expression in expressions for symbol in expression.free_symbols})


def evaluate(expression: sympy.Basic, variables: Variables) -> Array:
    """The value at each entry of the variables. It is NaN or infinite where the formula is undefined."""
    with np.errstate(all="ignore"):
        return np.asarray(_value(expression, variables))


def are_met(conditions: Iterable[Boolean], variables: Variables, count: int) -> Array:
    """Which of ``count`` trials meet all conditions. One that measured nothing, because it failed, is kept."""
    met = np.ones(count, dtype=bool)
    for condition in conditions:
        unknown = [np.isnan(variables[name]) for name in names_in(condition)]
        met &= reduce(np.logical_or, unknown, evaluate(condition, variables))
    return met


def _value(node: sympy.Basic, variables: Variables) -> Any:
    if node.is_Symbol:
        return variables[node.name]
    if node.is_Number or node.is_NumberSymbol:
        return np.float64(node)
    if node is sympy.true or node is sympy.false:
        return bool(node)
    arguments = [_value(argument, variables) for argument in node.args]
    if node.func in _SINGLE:
        return _SINGLE[node.func](*arguments)
    if node.func in _PAIRWISE:
        return reduce(_PAIRWISE[node.func], arguments)
    raise ValueError(f"A formula cannot contain {node}. It must be real, and may use {', '.join(_FUNCTIONS)}.")


def _read(given: object) -> sympy.Basic:
    if isinstance(given, sympy.Basic):
        return given.xreplace({symbol: sympy.Symbol(symbol.name) for symbol in given.free_symbols})
    if not isinstance(given, str):
        raise ValueError(f"A formula must be text or a SymPy expression; got {type(given).__name__}.")
    if len(given) > _LONGEST:
        raise ValueError(f"A formula can have {_LONGEST:,} characters; this one has {len(given):,}.")
    source = re.sub(r"\blambda\b", _LAMBDA, " ".join(given.split())).translate(_AS_PYTHON)
    for top, bottom in _BARE_FRACTION.findall(source):
        # Whoever writes t^-1/2 means a root, and would get a verdict on 1/t. In x^2/2 there is no doubt.
        if math.gcd(int(top.replace(" ", "")), int(bottom)) == 1 < int(bottom):
            raise ValueError(f"{given!r} is ambiguous: write x^({top}/{bottom}) or (x^{top})/{bottom}.")
    try:
        return _build(ast.parse(source, mode="eval").body)
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError) as error:
        cause = (
            f"{error.msg}. Write products with *, as in 'sigma*sqrt(d/(m*t))'"
            if isinstance(error, SyntaxError)
            else str(error)
        )
        raise ValueError(f"Cannot read the formula {given!r}: {cause}.") from None


def _build(node: ast.expr) -> sympy.Basic:
    match node:
        case ast.Name(id=name):
            return sympy.Symbol("lambda" if name == _LAMBDA else name)
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return _tamed(sympy.Integer(number) if isinstance(number, int) else sympy.Float(number))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_build(operand))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _tamed(_OPERATORS[type(op)](_build(left), _build(right)))
        case ast.BoolOp(op=op, values=values):
            return _OPERATORS[type(op)](*map(_build, values))
        case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _OPERATORS for op in ops):
            sides = [_build(side) for side in (left, *others)]
            return sympy.And(*(_OPERATORS[type(op)](*sides[at : at + 2]) for at, op in enumerate(ops)))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name.lower() in _FUNCTIONS:
            built = [_build(argument) for argument in arguments]
            try:
                return _tamed(_FUNCTIONS[name.lower()](*built))
            except TypeError:
                raise ValueError(f"{ast.unparse(node)} has the wrong arguments") from None
    allowed = f"numbers, names, + - * / ^ and {', '.join(_FUNCTIONS)}. Join conditions with 'and' or 'or'"
    raise ValueError(f"{ast.unparse(node)} is not allowed. Use {allowed}")


def _tamed(expression: sympy.Basic) -> sympy.Basic:
    """With no number so large that the next operation on it could take long."""
    large = [number for number in expression.atoms(sympy.Rational) if max(abs(number.p), number.q) > _LARGEST_EXACT]
    expression = expression.xreplace({number: sympy.Float(number, 15) for number in large})
    numbers = [expression] if expression.is_number else expression.atoms(sympy.Float)
    if expression.has(sympy.zoo) or not all(math.isfinite(evaluate(number, {})) for number in numbers):
        raise ValueError("a number in it is infinite, undefined or beyond 1e308")
    return expression
