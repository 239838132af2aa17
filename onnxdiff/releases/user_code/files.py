"""The uses of onnx in a user's Python files and notebooks, also through one another's imports."""

from __future__ import annotations

import ast
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from onnxdiff.errors import InputError
from onnxdiff.releases.contents.python_source import UNPARSABLE, parse
from onnxdiff.releases.user_code.references import (
    ANY_OBJECT,
    CALLED,
    LONGEST_NAME,
    DottedName,
    References,
    Use,
    Value,
)
from onnxdiff.util.environments import files_in

_SUFFIXES = (".py", ".pyw", ".ipynb")
# These magics are followed by Python. Any other line of IPython's own has none to read.
_TIMED = re.compile(r"^([ \t]*)%%?(?:time|timeit|prun|capture)\b(?: +-\w+(?: +\d+)?)* *", re.MULTILINE)
_MAGIC = re.compile(r"^([ \t]*)(?:(?:\w+ *= *)?[%!?](?:.*\\\n)*.*|[\w.]+\?+)$", re.MULTILINE)


@dataclass(slots=True)
class UserCode:
    count: int
    uses: dict[str, list[Use]] = field(default_factory=dict)
    """By file, the names that start with `onnx`, and the attributes of unknown objects."""
    unread: dict[str, str] = field(default_factory=dict)
    """By file, why it could not be parsed."""


def read_code(paths: Iterable[str | os.PathLike[str]]) -> UserCode:
    """Only a file that names onnx, or a module that passes some of onnx on, is parsed."""
    waiting = {file.resolve(): file for path in paths for file in _files_in(Path(path))}
    code, modules, words = UserCode(len(waiting)), _Modules(), {"onnx"}
    uses: dict[str, list[Use]] = {}
    searched: set[str] = set()
    while words:
        pattern = re.compile(rf"\b(?:{'|'.join(map(re.escape, words))})\b".encode())
        for real, file in list(waiting.items()):
            # UTF-16 has NUL bytes, and is no Python.
            if not (pattern.search(content := _content(file)) or b"\0" in content):
                continue
            del waiting[real]
            try:
                references = References(real.parent.parts, _cells(file, content))
                uses[file.as_posix()] = list(references.uses())
                modules.add(real, references)
            except UNPARSABLE as error:
                code.unread[file.as_posix()] = str(error).replace("<unknown>, ", "")
        searched |= words
        words = modules.passing_on_onnx() - searched
    code.uses = {file: list(modules.of_onnx(found)) for file, found in sorted(uses.items())}
    return code


def _files_in(path: Path) -> list[Path]:
    if not (found := [path] if path.is_file() else files_in(path, _SUFFIXES)):
        raise InputError(f"{path}: the folder holds no Python file or notebook")
    return found


def _content(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error


def _cells(file: Path, content: bytes) -> list[tuple[int, ast.Module]]:
    if file.suffix.lower() != ".ipynb":
        return [(0, parse(content))]
    try:
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(content)["cells"]]
    except (KeyError, TypeError) as error:
        raise ValueError("it is not a notebook of format 4") from error
    return [(number, _cell(text)) for number, (kind, text) in enumerate(cells, 1) if kind == "code"]


def _cell(text: str) -> ast.Module:
    try:
        return parse(text.encode())
    except SyntaxError:
        text = re.sub(r"\A%%capture.*", "", text)
        text = _TIMED.sub(r"\1", text)
        if text.lstrip().startswith("%%"):
            return parse(b"")
        return parse(_MAGIC.sub(lambda found: f"{found[1]}pass" + "\n" * found[0].count("\n"), text).encode())


@dataclass(eq=False)
class _Module:
    name: str
    bound: list[tuple[str, Value]]
    """What it binds at its top level, with `*` for each module that it imports everything from."""
    from_onnx: dict[str, set[Value]] = field(default_factory=dict)
    """Those that lead to onnx, by onnx's own names for them."""


class _Modules:
    """What the user's modules pass on to one another."""

    def __init__(self) -> None:
        self._all: list[_Module] = []
        self._by_name: dict[DottedName, list[_Module]] = defaultdict(list)

    def add(self, file: Path, references: References) -> None:
        """Under its whole path, for relative imports, and under each name that it may be imported by."""
        path = file.parent if file.stem == "__init__" else file.with_suffix("")
        exports = references.exports() | {"*": set(references.stars)}
        module = _Module(path.name, [(name, each) for name, values in exports.items() for each in values])
        self._all.append(module)
        roots = (root for root in path.parents if not (root / "__init__.py").exists())
        for name in (path.parts, *(path.relative_to(root).parts for root in roots)):
            self._by_name[name].append(module)

    def passing_on_onnx(self) -> set[str]:
        """The last part of the name of each such module."""
        is_growing = True
        while is_growing:
            is_growing = False
            for module in self._all:
                for name, origin in list(self._passed_on(module)):
                    known = module.from_onnx.setdefault(name, set())
                    is_growing |= origin not in known
                    known.add(origin)
        return {module.name for module in self._all if module.from_onnx}

    def _passed_on(self, module: _Module) -> Iterator[tuple[str, Value]]:
        for name, value in module.bound:
            yield from ((name, each) for each in self._origins(value) if len(each.name) <= LONGEST_NAME)
            for other in self._by_name.get(value.name, ()) if name == "*" else ():
                yield from ((name, each) for name, values in other.from_onnx.items() for each in values)

    def of_onnx(self, uses: Iterable[Use]) -> Iterator[Use]:
        for use in uses:
            origins = sorted(self._origins(Value(use.name, use.guarded_parts)))
            yield from (use._replace(name=each.name, guarded_parts=each.guarded_parts) for each in origins)
            if not origins and use.name[-2:-1] in ((ANY_OBJECT,), (CALLED,)):
                yield use._replace(name=(ANY_OBJECT, use.name[-1]))

    def _origins(self, value: Value) -> set[Value]:
        """The names in onnx that it stands for. A submodule hides a name in its package."""
        name = value.name
        if name[:1] == ("onnx",):
            return {value}
        at = next((at for at in range(len(name), 0, -1) if name[:at] in self._by_name), len(name))
        origins = set()
        for table in (module.from_onnx for module in (self._by_name[name[:at]] if at < len(name) else ())):
            start, rest = (name[at], name[at + 1 :]) if name[at] in table else ("*", name[at:])
            for each in table.get(start, ()):
                # The two names end alike, so a count of guarded parts carries over from the end.
                own = value.guarded_parts and value.guarded_parts + len(each.name + rest) - len(name)
                origins.add(Value(each.name + rest, max(own, each.guarded_parts)))
        return origins
