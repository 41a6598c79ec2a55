"""Gives the model `calculator`, for arithmetic that is exact where it can be.

An expression is parsed, and never run as code. It may have 1,000 characters, and a number may have
1,000 digits.
"""

import ast
import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from agent_runtime import ToolError, tool

MAX_CHARS = 1000
MAX_DIGITS = 1000

Number = Fraction | float  # exact wherever it can be, so that 0.1 + 0.2 is 0.3

_MAX_BITS = math.ceil(MAX_DIGITS * math.log2(10))
_SPELLINGS = str.maketrans(
    {"^": "**", "×": "*", "·": "*", "÷": "/", "−": "-", "π": "pi", "\n": " "}
)
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}


def _bits(number: Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        if (_bits(base) - 1) * abs(exponent) <= _MAX_BITS:
            return base**exponent.numerator
        if base.denominator == 1 and exponent > 0:
            raise OverflowError
    return math.pow(base, exponent)


def _on_whole_numbers(
    function: Callable[..., int], largest: float = math.inf
) -> Callable[..., int]:
    def checked(*numbers: Number) -> int:
        if any(number != int(number) for number in numbers):
            raise ValueError("it takes whole numbers")
        if any(not -largest <= number <= largest for number in numbers):
            raise OverflowError
        return function(*map(int, numbers))

    return checked


def _round(number: Number, places: Number = 0) -> Number:
    """Halves go away from zero, as in school, not to the even neighbour."""
    scale = Fraction(_power(Fraction(10), Fraction(int(places))))
    rounded = math.floor(abs(Fraction(number)) * scale + Fraction(1, 2)) / scale
    return rounded if number >= 0 else -rounded


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FROM_MATH = "sqrt cbrt exp log log2 log10 sin cos tan asin acos atan radians degrees floor ceil"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _FROM_MATH.split()},
    "ln": math.log,
    "abs": abs,
    "min": min,
    "max": max,
    "pow": _power,
    "round": _round,
    "gcd": _on_whole_numbers(math.gcd),
    "lcm": _on_whole_numbers(math.lcm),
    "factorial": _on_whole_numbers(math.factorial, 500),
    "comb": _on_whole_numbers(math.comb, 10_000),
}


def _value(node: ast.expr) -> Number:
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            result: Any = Fraction(repr(number)) if math.isfinite(number) else number
        case ast.Name(name) if name in _CONSTANTS:
            result = _CONSTANTS[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_value(left), _value(right))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            result = _FUNCTIONS[name](*map(_value, arguments))
        case ast.Tuple():
            raise ToolError("Write one expression, and numbers without thousands separators.")
        case _:
            known = ", ".join([*_FUNCTIONS, *_CONSTANTS])
            raise ToolError(
                f"{ast.unparse(node)!r} is not supported. Use numbers, + - * / // % **, and: "
                f"{known}."
            )
    if isinstance(result, float):
        if not math.isfinite(result):
            raise OverflowError
        return result
    exact = Fraction(result)
    return exact if _bits(exact) <= _MAX_BITS else float(exact)


@tool(repeatable=True)
def calculator(expression: str) -> str:
    """Evaluates an arithmetic expression.

    Args:
        expression: The expression, e.g. 2 * (3 + 4).
    """
    if len(expression) > MAX_CHARS:
        raise ToolError(
            f"The expression is longer than {MAX_CHARS} characters. Work it out in parts."
        )
    source = re.sub(r"\bmath\.", "", expression.translate(_SPELLINGS)).strip().rstrip("=")
    try:
        result = _value(ast.parse(source, mode="eval").body)
        if isinstance(result, Fraction) and result.denominator == 1:
            return str(result)
        return f"{float(result):.15g}"
    except (SyntaxError, RecursionError, MemoryError):
        raise ToolError(
            "That is not an arithmetic expression. Write one like 2 * (3 + 4)."
        ) from None
    except ZeroDivisionError:
        raise ToolError("The expression divides by zero.") from None
    except OverflowError:
        raise ToolError(
            f"A number is too large: whole numbers may have up to {MAX_DIGITS} digits."
        ) from None
    except (ValueError, TypeError) as error:
        raise ToolError(f"A function was given arguments it cannot take: {error}.") from None


TOOLS = [calculator]
