"""Whether two Python files are the same program.

Comments, docstrings, layout, annotations and the style of imports do not count. A name that an import
binds stands for its full dotted path, so `np.exp` equals `exp` after `from numpy import exp`.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

_DEFINITION_START = re.compile(rb"\n\n(?=(?:    )?(?:def |class |@))")
UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_IGNORED_FIELDS = frozenset({"ctx", "annotation", "returns", "type_comment", "kind", "type_ignores"})
_BLOCKS = frozenset({"body", "orelse", "finalbody"})


class _Place(NamedTuple):
    """What a file's path means for its imports."""

    package: tuple[str, ...]
    is_init: bool

    @classmethod
    def of(cls, path: str) -> _Place:
        *package, name = path.split("/")
        return cls(tuple(package), name.startswith("__init__."))


def same_program(path: str, old: bytes, new: bytes) -> bool:
    """Both have LF line ends. What cannot be parsed is not shown to be the same."""
    place = _Place.of(path)
    # Parsing takes most of the time, so it starts without the definitions that both have word for word.
    before, after = _DEFINITION_START.split(old), _DEFINITION_START.split(new)
    shared = _separable(before).items() & _separable(after).items()
    skipped = {piece for piece, _ in shared}
    with suppress(*UNPARSABLE):
        rests = (b"\n".join(piece for piece in side if piece not in skipped) for side in (before, after))
        is_same, has_same_imports = _compare(place, *rests)
        if not is_same:
            return False
        # What was skipped may have moved, or may use an import that now stands for something else.
        old_order, new_order = (
            [piece if piece in skipped else None for piece in side] for side in (before, after)
        )
        if old_order == new_order and has_same_imports:
            return True
    with suppress(*UNPARSABLE):
        return _compare(place, old, new)[0]
    return False


@lru_cache(maxsize=64)
def _compare(place: _Place, old: bytes, new: bytes) -> tuple[bool, bool]:
    """Whether the programs are the same, and their imports. Neighbouring files often start alike."""
    first, second = _Program(place, old), _Program(place, new)
    return first.equals(second), first.targets == second.targets


def _separable(pieces: list[bytes]) -> Counter[bytes]:
    """The pieces that others parse the same without: not the imports, a class's head or half a string."""
    needed = {
        piece
        for piece, following in zip_longest(pieces, pieces[1:], fillvalue=b"")
        if piece == pieces[0]
        or (following.startswith(b" ") and not piece.startswith(b" "))
        or piece.count(b'"""') % 2
        or piece.count(b"'''") % 2
    }
    return Counter(piece for piece in pieces if piece not in needed)


def parse(source: bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # Old releases have escapes that Python now warns of.
        return ast.parse(source)


def imported_modules(path: str, source: bytes) -> set[str]:
    """Dotted paths of which each is a module, or a member of one."""
    try:
        return {target for _, target in _imports(_Place.of(path), parse(source).body)}
    except UNPARSABLE:
        return set()


def _imports(place: _Place, block: Iterable[Any]) -> Iterator[tuple[str, str]]:
    """Each name that imports bind, at any depth, with the dotted path that it stands for."""
    for node in block:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif isinstance(node, ast.ImportFrom):
            package = place.package[: len(place.package) + 1 - node.level] if node.level else ()
            for alias in node.names if node.module != "__future__" else ():
                yield alias.asname or alias.name, ".".join(filter(None, [*package, node.module, alias.name]))
        elif hasattr(node, "body") or isinstance(node, ast.Match):
            for field in (*_BLOCKS, "handlers", "cases"):
                yield from _imports(place, getattr(node, field, ()))


class _Program:
    """A syntax tree as nested tuples that hold only what counts."""

    def __init__(self, place: _Place, source: bytes) -> None:
        self._tree = parse(source)
        self._imports = set(_imports(place, self._tree.body))
        self.targets: dict[str, str] = {}
        for name, target in sorted(self._imports):
            self.targets[name] = f"{self.targets[name]}|{target}" if name in self.targets else target
        self._exports_imports = place.is_init or b"globals()" in source

    def equals(self, other: _Program) -> bool:
        return all(was == now for was, now in zip_longest(self._parts(), other._parts()))

    def _parts(self) -> Iterator[Any]:
        """One top-level statement at a time, so that a comparison stops at the first difference."""
        yield {(name, target) for name, target in self._imports if name == "*" or self._exports_imports}
        yield from self._statements(self._tree.body, in_class=False)

    def _statements(self, block: list[ast.stmt], *, in_class: bool) -> Iterator[Any]:
        for node in block:
            match node:
                case ast.Import() | ast.ImportFrom() | ast.Pass() | ast.Expr(value=ast.Constant()):
                    pass
                case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
                    yield from self._statements(node.orelse, in_class=in_class)
                case ast.AnnAssign(value=None):
                    # In a class it can declare a field of a dataclass or a named tuple.
                    yield from [("field", self._form(node.target))] * in_class
                case ast.AnnAssign():
                    yield ast.Assign, [self._form(node.target)], self._form(node.value)
                case _:
                    yield self._form(node)

    def _is_cast(self, function: ast.expr) -> bool:
        name = function.value if isinstance(function, ast.Attribute) else function
        return isinstance(name, ast.Name) and self._form(function) == "typing.cast"

    def _form(self, node: Any) -> Any:
        kind = type(node)
        if kind is ast.Name:
            return self.targets.get(node.id, node.id)
        if kind is ast.Constant:
            return kind, repr(node.value)
        if kind is ast.Attribute:
            owner = self._form(node.value)
            return f"{owner}.{node.attr}" if isinstance(owner, str) else (kind, owner, node.attr)
        if kind is list:
            return [self._form(item) for item in node]
        if kind is ast.Call and len(node.args) == 2 and self._is_cast(node.func):
            return self._form(node.args[1])
        if not isinstance(node, ast.AST):
            return node
        form: list[Any] = [kind]
        for field in node._fields:
            value = getattr(node, field, None)
            if field in _BLOCKS and isinstance(value, list):
                form.append(list(self._statements(value, in_class=kind is ast.ClassDef)))
            elif field not in _IGNORED_FIELDS:
                form.append(self._form(value))
        return tuple(form)
