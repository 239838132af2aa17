"""What holds for every command: no option that was typed is dropped, and no help is lost unnoticed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption
from typer.models import CommandFunctionType

from onnxdiff.cli.terminal import printing
from onnxdiff.errors import InputError


class _PrintsHelp:
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--help` and `--version` print while the arguments are parsed."""
        with printing():
            return super().parse_args(ctx, args)  # type: ignore[misc]
        raise typer.Exit  # The reader has stopped.


class _Group(_PrintsHelp, TyperGroup):
    pass


class _Command(_PrintsHelp, TyperCommand):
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
    def __init__(self, **settings: Any) -> None:
        super().__init__(cls=_Group, **settings)

    def command(
        self, name: str | None = None, **settings: Any
    ) -> Callable[[CommandFunctionType], CommandFunctionType]:
        return super().command(name, cls=_Command, **settings)
