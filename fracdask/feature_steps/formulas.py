"""Arithmetic on bands, which is parsed and never run as code."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fracdask.errors import InputError, listing

_FUNCTIONS = ("abs", "exp", "log", "log10", "sqrt", "tanh")
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
}


@dataclass(frozen=True)
class Formula:
    """Steps in postfix order: a number, a variable's name, or a NumPy function and its arity."""

    steps: tuple[float | str | tuple[str, int], ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read numbers, names, brackets, + - * / ** and a few functions; refuse all else."""
        try:
            return cls(tuple(_postfix(ast.parse(text.strip(), mode="eval").body)))
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            raise InputError(
                f"'{text[:200]}' is no formula. Write one with band names, numbers, brackets, "
                f"+ - * / ** and {listing(_FUNCTIONS)}, as in '(nir - red) / (nir + red)'."
            ) from None

    @property
    def variables(self) -> list[str]:
        """The names that it uses, in order of first use."""
        return list(dict.fromkeys(step for step in self.steps if isinstance(step, str)))

    def filled(self, constants: Mapping[str, float]) -> Self:
        """Put numbers in the place of some variables."""
        return type(self)(tuple(constants.get(s, s) if type(s) is str else s for s in self.steps))

    def evaluate(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Compute it from the float32 values of its variables; NaN where it is undefined."""
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for step in self.steps:
                if isinstance(step, tuple):
                    function: Callable[..., Any] = getattr(np, step[0])
                    stack[-step[1] :] = [function(*stack[-step[1] :])]
                else:
                    stack.append(values[step] if isinstance(step, str) else np.float32(step))
        return np.where(np.isinf(stack[0]), np.float32(np.nan), stack[0])


def _postfix(node: ast.expr) -> list[Any]:
    match node:
        case ast.Constant(value=int() | float() as number):
            return [float(number)]
        case ast.Name(id=name):
            return [name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return [*_postfix(operand), (_OPERATORS[type(op)], 1)]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return [*_postfix(left), *_postfix(right), (_OPERATORS[type(op)], 2)]
        case ast.Call(func=ast.Name(id=name), args=[operand], keywords=[]) if name in _FUNCTIONS:
            return [*_postfix(operand), (name, 1)]
    raise ValueError(node)
