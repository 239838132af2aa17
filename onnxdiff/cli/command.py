"""What holds for every command: no option that was typed is dropped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption
from typer.models import CommandFunctionType

from onnxdiff.errors import InputError


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser itself keeps only the last value of an option that is no list."""
        typed = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        rest = super().parse_args(ctx, args)
        for option, count in typed.items():
            if count > 1 and isinstance(option, TyperOption) and _holds_one_value(option):
                names = " or ".join([max(option.opts, key=len), *option.secondary_opts])
                raise InputError(f"{names} is given {count} times, but takes one value")
        return rest


def _holds_one_value(option: TyperOption) -> bool:
    """A plain switch means the same however often it is given. One with a `--no-` form may not."""
    return not option.multiple and (not option.is_flag or bool(option.secondary_opts))


class Commands(typer.Typer):
    def command(
        self, name: str | None = None, **settings: Any
    ) -> Callable[[CommandFunctionType], CommandFunctionType]:
        return super().command(name, cls=_Command, **settings)
