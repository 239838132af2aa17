"""The dotted names that one Python file uses, followed through imports and assignments.

A name stands for everything that its scope binds to it, whatever the order of the statements.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

DottedName = tuple[str, ...]
CALLED = "()"
"""The part of a dotted name that stands for a call's result."""
ANY_OBJECT = "?"
"""The first part of a name that is an attribute of something unknown."""

LONGEST_NAME = 10
_EXPECTED_ERRORS = {"ImportError", "ModuleNotFoundError", "AttributeError"}
_Loads = ast.Attribute | ast.Call | ast.Name
_Binding = ast.stmt | ast.NamedExpr
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Arguments(NamedTuple):
    positional: int
    keywords: frozenset[str]
    is_open: bool
    """There may be more, as with `*args`."""


class Use(NamedTuple):
    name: DottedName
    cell: int
    """Of a notebook, from 1. It is 0 in other files."""
    line: int
    guarded_parts: int
    arguments: Arguments | None = None


class Value(NamedTuple):
    name: DottedName
    guarded_parts: int = 0
    """How many parts of the name the code seems ready to miss. A guarded import vouches for no more."""
    overridden: frozenset[str] = frozenset()
    """For a subclass of what is named, or an instance of one, the members that the subclass defines."""


class _Expression(NamedTuple):
    node: ast.expr | ast.ClassDef
    scope: _Scope
    is_instance: bool = False


@dataclass(eq=False)
class _Scope:
    parent: _Scope | None = None
    owner: _Expression | None = None
    """The class that it is the body of, or lies in."""
    is_class: bool = False
    bindings: dict[str, list[Value | _Expression]] = field(default_factory=lambda: defaultdict(list))
    outer_names: set[str] = field(default_factory=set)


class References:
    def __init__(self, package: DottedName, cells: Sequence[tuple[int, ast.Module]]) -> None:
        """`package` is what a relative import starts from."""
        self._package, self._module = package, _Scope()
        self._longest = len(package) + LONGEST_NAME
        self.stars: list[Value] = []
        """The modules that it imports `*` from."""
        self._imports: list[Use] = []
        self._loads: list[tuple[ast.expr, _Scope, int, bool]] = []
        self._fields: dict[tuple[ast.AST, str], list[Value | _Expression]] = defaultdict(list)
        self._defined_in = cache(_defined_in)
        self._known: dict[int, set[Value]] = {}
        for self._cell, tree in cells:
            self._visit(tree, self._module, False)

    def uses(self) -> Iterator[Use]:
        yield from self._imports
        for node, scope, cell, is_guarded in self._loads:
            line = node.end_lineno if isinstance(node, ast.Attribute) and node.end_lineno else node.lineno
            for value, arguments in self._used(node, scope):
                guarded = len(value.name) + 1 if is_guarded else value.guarded_parts
                yield Use(value.name, cell, line, guarded, arguments)

    def exports(self) -> dict[str, set[Value]]:
        """What another file gets by importing each name of this one."""
        values = {name: self._lookup(name, self._module) for name in list(self._module.bindings)}
        return {name: {each for each in found if not each.overridden} for name, found in values.items()}

    def _visit(self, node: ast.AST, scope: _Scope, is_guarded: bool) -> None:
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node, scope, is_guarded)
            return
        if isinstance(node, _Loads):
            self._loads.append((node, scope, self._cell, is_guarded))
            if type(node) is ast.Name:
                if type(node.ctx) is ast.Store:
                    self._bind(node.id, scope)
                return
        elif isinstance(node, _Binding):
            self._bind_targets(node, scope)
        inner, guarded = self._inner_scope(node, scope), _guarded_fields(node)
        for name, value in ast.iter_fields(node):
            own = inner if name == "body" or isinstance(node, _Comprehension) else scope
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST) and child._fields and type(child) is not ast.Constant:
                    self._visit(child, own, is_guarded or name in guarded)

    def _import(self, node: ast.Import | ast.ImportFrom, scope: _Scope, is_guarded: bool) -> None:
        start: DottedName = ()
        if isinstance(node, ast.ImportFrom):
            start = self._package[: len(self._package) + 1 - node.level] if node.level else ()
            start += tuple(node.module.split(".")) if node.module else ()
        for alias in node.names:
            name = start if alias.name == "*" else (*start, *alias.name.split("."))
            self._imports.append(Use(name, self._cell, alias.lineno, len(name) * is_guarded))
            if alias.name == "*":
                self.stars.append(Value(name, len(name) * is_guarded))
            elif alias.asname or isinstance(node, ast.ImportFrom):
                self._bind(alias.asname or alias.name, scope, Value(name, len(name) * is_guarded))
            else:
                self._bind(name[0], scope, Value(name[:1]))

    def _bind(self, name: str, scope: _Scope, *values: Value | _Expression) -> None:
        (self._module if name in scope.outer_names else scope).bindings[name] += values

    def _bind_targets(self, node: ast.AST, scope: _Scope) -> None:
        match node:
            case ast.Global():
                scope.outer_names.update(node.names)
            case ast.Assign():
                for target in node.targets:
                    self._assign(target, _Expression(node.value, scope))
            case ast.NamedExpr():
                self._assign(node.target, _Expression(node.value, scope))
            case ast.AnnAssign():
                self._assign(node.target, _Expression(node.annotation, scope, is_instance=True))
                if node.value:
                    self._assign(node.target, _Expression(node.value, scope))
            case ast.ClassDef():
                self._bind(node.name, scope, _Expression(node, scope))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._bind(node.name, scope)

    def _assign(self, target: ast.expr, value: _Expression) -> None:
        match target, value.node:
            case ast.Name(id=name), _:
                self._bind(name, value.scope, value)
            case ast.Attribute(value=ast.Name(id="self"), attr=name), _ if value.scope.owner:
                self._fields[value.scope.owner.node, name].append(value)
            case ast.Tuple(elts=targets), ast.Tuple(elts=values) if len(targets) == len(values):
                for each, node in zip(targets, values, strict=True):
                    self._assign(each, value._replace(node=node))

    def _inner_scope(self, node: ast.AST, scope: _Scope) -> _Scope:
        if isinstance(node, ast.ClassDef):
            return _Scope(scope, _Expression(node, scope), is_class=True)
        if isinstance(node, _Comprehension):
            return _Scope(scope, scope.owner)
        if not isinstance(node, _Function):
            return scope
        inner, listed = _Scope(scope.parent if scope.is_class else scope, scope.owner), node.args
        for each in filter(
            None, [*listed.posonlyargs, *listed.args, *listed.kwonlyargs, listed.vararg, listed.kwarg]
        ):
            if scope.is_class and scope.owner and each.arg in ("self", "cls"):
                self._bind(each.arg, inner, scope.owner._replace(is_instance=each.arg == "self"))
            else:
                annotations = filter(None, [each.annotation])
                self._bind(each.arg, inner, *(_Expression(kind, scope, True) for kind in annotations))
        return inner

    def _used(self, node: ast.expr, scope: _Scope) -> Iterator[tuple[Value, Arguments | None]]:
        if isinstance(node, ast.Call):
            is_partial = _last_name(node.func) == "partial" and bool(node.args)
            callee, given = (node.args[0], node.args[1:]) if is_partial else (node.func, node.args)
            stars = [at for at, each in enumerate(given) if isinstance(each, ast.Starred)]
            keywords = frozenset(each.arg for each in node.keywords if each.arg)
            is_open = is_partial or bool(stars) or len(keywords) < len(node.keywords)
            arguments = Arguments(min(stars, default=len(given)), keywords, is_open)
            callees = self._values(callee, scope)
            yield from ((each, arguments) for each in callees if "__init__" not in each.overridden)
        elif not isinstance(getattr(node, "ctx", None), ast.Load):
            return
        values = self._values(node, scope)
        yield from ((each, None) for each in values if each.name[-1] != CALLED)
        if isinstance(node, ast.Attribute) and not values and _last_name(node.value) != "self":
            yield Value((ANY_OBJECT, node.attr)), None

    def _values(self, node: ast.AST, scope: _Scope) -> set[Value]:
        return set(self._evaluate(node, scope))

    def _evaluate(self, node: ast.AST, scope: _Scope) -> Iterator[Value]:
        match node:
            case ast.Name():
                yield from self._lookup(node.id, scope)
            case ast.Attribute():
                yield from self._members(node.value, node.attr, scope)
            case ast.Call():
                yield from self._results(node, scope)
            case ast.ClassDef():
                own = self._defined_in(node)
                for base in (value for each in node.bases for value in self._values(each, scope)):
                    yield base._replace(overridden=base.overridden | own)
            case ast.IfExp(body=first, orelse=second) | ast.BinOp(first, ast.BitOr(), second):
                yield from self._values(first, scope) | self._values(second, scope)
            case ast.BoolOp():
                yield from (each for part in node.values for each in self._values(part, scope))
            case ast.Subscript() if _last_name(node.value) == "Optional":
                yield from self._values(node.slice, scope)

    def _results(self, call: ast.Call, scope: _Scope) -> Iterator[Value]:
        match _last_name(call.func), call.args:
            case "getattr", [owner, ast.Constant(value=str(name)), *default]:
                members = self._members(owner, name, scope)
                yield from (
                    each._replace(guarded_parts=len(each.name)) if default else each for each in members
                )
            case "import_module", [ast.Constant(value=str(name)), *_]:
                yield Value(tuple(name.split(".")))
            case "super", _ if scope.owner and isinstance(scope.owner.node, ast.ClassDef):
                bases = (self._values(base, scope.owner.scope) for base in scope.owner.node.bases)
                yield from (_instance(each) for values in bases for each in values)
            case _:
                yield from map(_instance, self._values(call.func, scope))

    def _members(self, owner: ast.expr, name: str, scope: _Scope) -> Iterator[Value]:
        if scope.owner and isinstance(owner, ast.Name) and owner.id == "self":
            yield from self._resolved(self._fields[scope.owner.node, name])
        for each in self._values(owner, scope):
            if name not in each.overridden:
                yield Value((*each.name, name), each.guarded_parts)

    def _lookup(self, name: str, scope: _Scope | None) -> set[Value]:
        while scope and name not in scope.bindings:
            scope = scope.parent
        if not scope:
            return {star._replace(name=(*star.name, name)) for star in self.stars if name[0] != "_"}
        return self._resolved(scope.bindings[name])

    def _resolved(self, bindings: list[Value | _Expression]) -> set[Value]:
        if id(bindings) not in self._known:
            # This ends a cycle, as in `x = x.parent`.
            self._known[id(bindings)] = set()
            values = (value for bound in bindings for value in self._bound_values(bound))
            # What a member of an instance holds is unknown, so it is not followed.
            self._known[id(bindings)] = {
                each for each in values if CALLED not in each.name[:-1] and len(each.name) <= self._longest
            }
        return self._known[id(bindings)]

    def _bound_values(self, bound: Value | _Expression) -> Iterable[Value]:
        if isinstance(bound, Value):
            return [bound]
        values = self._values(bound.node, bound.scope)
        return map(_instance, values) if bound.is_instance else values


def _instance(value: Value) -> Value:
    return value._replace(name=(*value.name, CALLED))


def _last_name(node: ast.AST | None) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _defined_in(definition: ast.ClassDef) -> frozenset[str]:
    targets = (target for each in definition.body for target in getattr(each, "targets", ()))
    stored = (each for each in ast.walk(definition) if isinstance(each, ast.Attribute))
    return frozenset(
        [
            *(getattr(each, "name", "") for each in definition.body),
            *map(_last_name, targets),
            *(
                each.attr
                for each in stored
                if isinstance(each.ctx, ast.Store) and _last_name(each.value) == "self"
            ),
        ]
    ) - {""}


def _guarded_fields(node: ast.AST) -> tuple[str, ...]:
    """The parts of a statement that run only after a test of the release, or that may fail."""
    if isinstance(node, ast.Try):
        caught = {
            _last_name(each) for handler in node.handlers if handler.type for each in ast.walk(handler.type)
        }
        return ("body", "handlers") if caught & _EXPECTED_ERRORS else ()
    if isinstance(node, ast.If | ast.IfExp):
        names = {_last_name(each).lower() for each in ast.walk(node.test)}
        is_about_onnx = "__version__" in names or any("onnx" in each and "version" in each for each in names)
        return ("body", "orelse") if is_about_onnx or names & {"hasattr", "type_checking"} else ()
    return ()
