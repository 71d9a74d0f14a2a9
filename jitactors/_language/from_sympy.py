"""The text of a SymPy expression. Its symbols are quoted, and its constants are numbers."""

# mypy: disable-error-code="misc, no-any-unimported"

import keyword
from typing import Any

import sympy
from sympy.printing.str import StrPrinter

from .._errors import CompileError
from .translator import is_reserved


class _Printer(StrPrinter):
    def _print_Symbol(self, symbol: Any) -> str:
        name = str(symbol)
        is_taken = is_reserved(name) or keyword.iskeyword(name)
        is_plain = name.isidentifier() and name.isascii() and not is_taken
        return name if is_plain else f"`{name.replace('`', '``')}`"

    _print_Dummy = _print_MatrixSymbol = _print_Symbol

    def _print_Float(self, number: Any) -> str:
        """Print every digit. Infinity is 1e999, since a symbol may be called inf."""
        return repr(float(number)).replace("inf", "1e999").replace("nan", "(1e999 - 1e999)")

    _print_NumberSymbol = _print_Pi = _print_Exp1 = _print_GoldenRatio = _print_Float
    _print_EulerGamma = _print_Catalan = _print_TribonacciConstant = _print_Float
    _print_Infinity = _print_NegativeInfinity = _print_NaN = _print_Float

    def _print_ComplexInfinity(self, _: Any) -> str:
        return self._print_Float(sympy.nan)

    def _print_ImaginaryUnit(self, _: Any) -> str:
        return "1j"

    def _print_sinc(self, call: Any) -> str:
        return "(sin({0}) / ({0}) if ({0}) else 1)".format(self._print(call.args[0]))

    def _print_Indexed(self, item: Any) -> str:
        return f"{self._print(item.base.label)}[{self.stringify(item.indices, ', ')}]"

    def _print_MatrixBase(self, matrix: Any) -> str:
        return str(self._print(matrix.tolist()))

    _print_NDimArray = _print_ImmutableDenseNDimArray = _print_MatrixBase


def text_of(expression: Any) -> str:
    """A list or a tuple of expressions gives an array or several results, as it does in text."""
    symbols = sympy.Tuple(*sympy.flatten([expression])).atoms(sympy.Symbol)
    if len(names := list(map(str, symbols))) > len(set(names)):
        raise CompileError(f"two symbols have the same name, {max(names, key=names.count)}")
    return str(_Printer().doprint(expression))
