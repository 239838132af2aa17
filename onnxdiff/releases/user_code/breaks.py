"""Each use of onnx in a user's code, tried on the sources of two releases as griffe reads them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import griffe

from onnxdiff.errors import RunError
from onnxdiff.findings import Finding, Severity
from onnxdiff.releases.contents.api_probe import has_same_default, is_from_protobuf, read_api
from onnxdiff.releases.contents.python_api import api_unread, public_modules, unpacked_sources
from onnxdiff.releases.packages import Package
from onnxdiff.releases.user_code.files import UserCode
from onnxdiff.releases.user_code.references import ANY_OBJECT, CALLED, Arguments, DottedName, Use
from onnxdiff.rules import source_files as rules
from onnxdiff.util.gc import gc_enabled
from onnxdiff.util.wording import counted, listed

_Kind = griffe.ParameterKind
_VARIADIC = (_Kind.var_positional, _Kind.var_keyword)
_REMOVED = "is removed"


class _Break(NamedTuple):
    name: str
    phrase: str
    is_certain: bool = True
    is_guarded: bool = False


class _Removed(NamedTuple):
    path: str
    parts: int
    """How far into the name that the code uses."""


def code_findings(old: Package, new: Package, code: UserCode) -> tuple[list[Finding], str]:
    """A finding for each name and file, and a line that sums them up."""
    findings = [
        rules.CODE_UNREAD.finding(file, "", f"{file} cannot be parsed: {cause}.", file=file)
        for file, cause in code.unread.items()
    ]
    names = {use.name for uses in code.uses.values() for use in uses if use.name[0] != ANY_OBJECT}
    try:
        with gc_enabled(False):
            api = _Api(_package(old, names), _package(new, names), names)
    except RunError as error:
        return [*findings, *api_unread(str(error))], "not compared"
    broken = [finding for file, uses in code.uses.items() for finding in _file_findings(file, uses, api)]
    users = sum(any(use.name[0] != ANY_OBJECT for use in uses) for uses in code.uses.values())
    affected = len({finding.file for finding in broken})
    return (
        findings + broken,
        f"{users:,} of {counted(code.count, 'file')} use onnx; {affected or 'none'} affected",
    )


def _package(package: Package, names: set[DottedName]) -> Any:
    """The public modules, and any other that the code names."""
    stems = {"/".join(name[:end]) for name in names for end in range(1, len(name) + 1)}
    named = {stem + ending for stem in stems for ending in (".py", ".pyi", "/__init__.py", "/__init__.pyi")}
    # The protobuf bindings make their classes as they are imported.
    files = public_modules(package) | {each for each in named & set(package.names) if "_pb" not in each}
    with unpacked_sources(package, files) as root, griffe.logger.disable():
        try:
            onnx = read_api(root)
        except (griffe.GriffeError, ImportError) as error:
            raise RunError(f"{package.label}: {error}".replace(str(root), "")) from error
    # griffe passes over a module that it cannot parse, which would then seem to be removed.
    for file in sorted(files & named):
        module = onnx
        for part in Path(file.removesuffix("i").removesuffix(".py").removesuffix("/__init__")).parts[1:]:
            if (module := module.members.get(part)) is None:
                raise RunError(f"{package.label}: {file} cannot be parsed")
    return onnx


class _Api:
    def __init__(self, old: Any, new: Any, names: set[DottedName]) -> None:
        self._roots = old, new
        self._lost_members: dict[str, list[str]] = defaultdict(list)
        """Of the classes that the code names, by the member's own name."""
        pairs = (pair for name in sorted(names) if len(pair := self._follow(name)) == 2)
        for was, now in dict.fromkeys(pair for pair in pairs if pair[0].is_class and pair[1].is_class):
            for name in was.members.keys() - now.all_members.keys():
                self._lost_members[name].append(f"{was.path}.{name}")

    def breaks(self, use: Use) -> Iterator[_Break]:
        if use.name[0] == ANY_OBJECT:
            yield from (_Break(name, _REMOVED, False) for name in self._lost_members.get(use.name[1], ()))
            return
        found = self._follow(use.name)
        if len(found) == 1:
            yield _Break(found[0].path, _REMOVED, is_guarded=found[0].parts <= use.guarded_parts)
        elif found and use.arguments:
            was, now = (_Signature.of(each, is_bound=use.name[-2:-1] == (CALLED,)) for each in found)
            if was and now:
                is_guarded = use.guarded_parts > len(use.name)
                yield from (
                    each._replace(is_guarded=is_guarded) for each in _call_breaks(was, now, use.arguments)
                )

    def _follow(self, name: DottedName) -> tuple[Any, ...]:
        """What it is in each release; or the first part that only the old one has; or nothing, if unknown."""
        was, now = self._roots
        for count, part in enumerate(name[1:], 2):
            if part == CALLED and was.is_class and now.is_class:
                continue
            if not (was.is_module or was.is_class) or (before := _member(was, part)) is None:
                return ()
            if (after := _member(now, part)) is None:
                is_unknown = is_from_protobuf(before) or "__getattr__" in now.members or now.is_attribute
                return () if is_unknown else (_Removed(f"{was.path}.{part}", count),)
            was, now = _target(before), _target(after)
            if was is None or now is None:
                return ()
        return was, now


def _member(owner: Any, name: str) -> Any:
    """What is imported only for type checkers is not there."""
    member = (owner.all_members if owner.is_class else owner.members).get(name)
    is_typing_only = member is not None and member.is_alias and not member.runtime and owner.is_module
    return None if is_typing_only else member


def _target(member: Any) -> Any:
    """None for what comes from another package, or from the protobuf bindings."""
    with suppress(griffe.AliasResolutionError, griffe.CyclicAliasError):
        return member.final_target if member.is_alias else member
    return None


class _Signature(NamedTuple):
    path: str
    positional: list[str]
    named: dict[str, Any]
    variadic: set[Any]

    @classmethod
    def of(cls, callee: Any, *, is_bound: bool) -> _Signature | None:
        if callee.is_class:
            constructor = callee.all_members.get("__init__")
            return constructor and (target := _target(constructor)) and cls.of(target, is_bound=True)
        if not callee.is_function:
            return None
        is_method = callee.parent.is_class and "staticmethod" not in callee.labels
        parameters = list(callee.parameters)[is_method and (is_bound or "classmethod" in callee.labels) :]
        named = {each.name: each for each in parameters if each.kind not in _VARIADIC}
        positional = [name for name, each in named.items() if each.kind is not _Kind.keyword_only]
        return cls(
            callee.path, positional, named, {each.kind for each in parameters if each.kind in _VARIADIC}
        )


def _call_breaks(old: _Signature, new: _Signature, call: Arguments) -> Iterator[_Break]:
    for phrase in (*_by_position(old, new, call.positional), *_by_keyword(old, new, call.keywords)):
        yield _Break(old.path, phrase)
    given = {*new.positional[: call.positional], *call.keywords}
    for name, now in new.named.items():
        was = old.named.get(name)
        if name in given or (was and was.required):
            continue
        if now.required:
            phrase = f"makes the parameter {name} required" if was else f"gains the required parameter {name}"
            yield _Break(old.path, phrase, not call.is_open)
        elif was and not has_same_default(was, now):
            yield _Break(
                old.path, f"changes the default of {name} from {was.default} to {now.default}", False
            )
    open_names = (
        old.named.keys() - {*old.positional[: call.positional], *call.keywords} if call.is_open else ()
    )
    yield from (_Break(old.path, phrase, False) for phrase in _by_keyword(old, new, frozenset(open_names)))


def _by_position(old: _Signature, new: _Signature, count: int) -> Iterator[str]:
    """A parameter that only has another name in the same place takes the same argument."""
    for at, name in enumerate(old.positional[:count]):
        now = new.positional[at] if at < len(new.positional) else None
        if name in new.named and now != name:
            yield (
                f"moves the parameter {name}"
                if name in new.positional
                else f"makes the parameter {name} keyword-only"
            )
        elif now != name and (now in old.named if now else _Kind.var_positional not in new.variadic):
            yield f"loses the parameter {name}"
    if (
        count > max(len(old.positional), len(new.positional))
        and _Kind.var_positional in old.variadic - new.variadic
    ):
        yield "takes fewer arguments"


def _by_keyword(old: _Signature, new: _Signature, keywords: frozenset[str]) -> Iterator[str]:
    for name in sorted(keywords):
        if name not in new.named:
            if name in old.named or _Kind.var_keyword in old.variadic - new.variadic:
                yield f"loses the parameter {name}"
        elif name in old.named and old.named[name].kind is not new.named[name].kind is _Kind.positional_only:
            yield f"makes the parameter {name} positional-only"


def _file_findings(file: str, uses: list[Use], api: _Api) -> Iterator[Finding]:
    by_name: dict[str, list[tuple[Use, _Break]]] = defaultdict(list)
    for use in sorted(uses, key=lambda use: (use.cell, use.line)):
        for found in api.breaks(use):
            by_name[found.name].append((use, found))
    for name, hits in by_name.items():
        failing = [(use, found) for use, found in hits if found.is_certain and not found.is_guarded]
        shown = failing or hits
        phrases = "; ".join(dict.fromkeys(found.phrase for _, found in shown))
        places = list(dict.fromkeys((use.cell, use.line) for use, _ in shown))
        labels = [f"{file}:cell {cell}:{line}" if cell else f"{file}:{line}" for cell, line in places]
        labels[1:] = [label.removeprefix(f"{file}:") for label in labels[1:]]
        yield rules.API_BROKEN.finding(
            name,
            name,
            f"{name} {phrases}. {_lead(shown, bool(failing))} {listed(labels, 4)}.",
            severity=None if failing else Severity.WARNING,
            group="" if failing else f"{name} {phrases}",
            file=file,
            details={"uses": [{"line": line} | ({"cell": cell} if cell else {}) for cell, line in places]},
        )


def _lead(hits: list[tuple[Use, _Break]], is_failing: bool) -> str:
    if is_failing:
        return "Used at"
    if all(use.name[0] == ANY_OBJECT for use, _ in hits):
        return "An attribute of that name is read at"
    return "Used behind a guard at" if all(found.is_guarded for _, found in hits) else "This may affect"
