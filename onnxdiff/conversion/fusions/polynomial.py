"""Sums of products. In this form, every spelling of a formula or of a size is the same."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import Any

Monomial = frozenset[tuple[Any, int]]
"""Atoms with their exponents, which may be negative."""

ONE: Monomial = frozenset()


class Polynomial:
    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, float]]) -> None:
        summed: dict[Monomial, float] = {}
        for monomial, coefficient in terms:
            summed[monomial] = summed.get(monomial, 0) + coefficient
        self.terms = {monomial: coefficient for monomial, coefficient in summed.items() if coefficient}

    @staticmethod
    def of(atom: Hashable) -> Polynomial:
        return Polynomial([(frozenset([(atom, 1)]), 1)])

    @property
    def atoms(self) -> set[Any]:
        return {atom for monomial in self.terms for atom, _ in monomial}

    @property
    def constant(self) -> float | None:
        """Its value, if it has no atom."""
        return self.terms.get(ONE, 0) if self.terms.keys() <= {ONE} else None

    def substituted(self, atom: Hashable, value: Polynomial) -> Polynomial | None:
        """None where that would divide by a sum."""
        terms: list[tuple[Monomial, float]] = []
        for monomial, coefficient in self.terms.items():
            if not (exponent := dict(monomial).get(atom)):
                terms.append((monomial, coefficient))
            elif exponent < 0 and len(value.terms) != 1:
                return None
            else:
                rest = monomial - {(atom, exponent)}
                terms += [(_product(rest, m), coefficient * c) for m, c in (value**exponent).terms.items()]
        return Polynomial(terms)

    def __add__(self, other: Polynomial | float) -> Polynomial:
        return Polynomial([*self.terms.items(), *polynomial(other).terms.items()])

    def __mul__(self, other: Polynomial | float) -> Polynomial:
        others = polynomial(other).terms.items()
        return Polynomial((_product(m, n), c * d) for m, c in self.terms.items() for n, d in others)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | float) -> Polynomial:
        return self + -other

    def __rsub__(self, other: float) -> Polynomial:
        return -self + other

    def __truediv__(self, other: Polynomial | float) -> Polynomial:
        return self * polynomial(other) ** -1

    def __pow__(self, exponent: int) -> Polynomial:
        """The reciprocal of a sum has that sum as its atom."""
        if exponent > 0:
            return math.prod([self] * (exponent - 1), start=self)
        if len(self.terms) != 1:
            return Polynomial.of(self) ** exponent
        ((monomial, coefficient),) = self.terms.items()
        inverse = Polynomial([(frozenset((atom, -power) for atom, power in monomial), 1 / coefficient)])
        return inverse**-exponent if exponent else polynomial(1)

    def __eq__(self, other: object) -> bool:
        return self.terms == other.terms if isinstance(other, Polynomial) else self.constant == other

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()) if self.constant is None else self.constant)

    def __repr__(self) -> str:
        return f"Polynomial({self.terms})"


def polynomial(value: Polynomial | float) -> Polynomial:
    return value if isinstance(value, Polynomial) else Polynomial([(ONE, value)])


def _product(first: Monomial, second: Monomial) -> Monomial:
    if not first or not second:
        return first or second
    exponents = dict(first)
    for atom, exponent in second:
        exponents[atom] = exponents.get(atom, 0) + exponent
    return frozenset(item for item in exponents.items() if item[1])
