"""A repository's policy, from `onnxdiff.toml` or `[tool.onnxdiff]` of `pyproject.toml`."""

from __future__ import annotations

import glob
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from onnxdiff.errors import InputError
from onnxdiff.findings import Area, Severity
from onnxdiff.gate.globs import Pattern
from onnxdiff.gate.toml_tables import Section, unknown
from onnxdiff.opsets.domains import domain_label
from onnxdiff.options import THRESHOLDS, RunOptions, parse_runtime
from onnxdiff.rules import catalogue
from onnxdiff.rules.gate import is_waivable
from onnxdiff.util.environments import is_environment
from onnxdiff.util.wording import nearest_names

CONFIG_FORMAT = 1
CONFIG_NAME = "onnxdiff.toml"
BASELINE_NAME = "onnxdiff-accepted.json"

_STANDARD_DOMAINS = ("ai.onnx", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training")
_KEYS = (
    *("format", "models", "exclude", "against", "fail-on", "baseline"),
    *("snapshot", "schema-modules", "contrib", "used-operators-only"),
    *("opsets", "banned-operators", "severity", "ignore", "rtol", "atol", "run", "runtimes"),
)
_EVERYTHING = (Pattern("**"),)

Bounds = tuple[int | None, int | None]


@dataclass(frozen=True, slots=True)
class Ignore:
    rules: frozenset[str]
    """Ids and areas. Empty for every rule."""
    paths: tuple[Pattern, ...]
    """Empty for every file."""


@dataclass(frozen=True, slots=True)
class Run:
    """A numerical check of some models."""

    paths: tuple[Pattern, ...]
    options: Mapping[str, Any]
    """Fields of `RunOptions`."""
    exclude: tuple[Pattern, ...] = ()
    number: int = 1
    """Its position among the entries."""


@dataclass(frozen=True, slots=True)
class Config:
    folder: Path
    """What its paths are relative to."""
    file: Path | None = None
    models: tuple[Pattern, ...] | None = None
    exclude: tuple[Pattern, ...] = ()
    against: str | None = None
    fail_on: Severity = Severity.BREAKING
    baseline: Path | None = None
    snapshot: Path | None = None
    schema_modules: tuple[str, ...] = ()
    contrib: bool = False
    used_operators_only: bool = False
    opsets: Mapping[str, Bounds] = field(default_factory=dict)
    """By the domain's name, which for the default domain is ai.onnx."""
    banned_operators: tuple[str, ...] = ()
    severities: Mapping[str, Severity] = field(default_factory=dict)
    """By rule id or area."""
    ignores: tuple[Ignore, ...] = ()
    tolerances: Mapping[str, float] = field(default_factory=dict)
    runs: tuple[Run, ...] = ()
    runtimes: tuple[str, ...] = ()

    @property
    def baseline_file(self) -> Path:
        return self.baseline or self.folder / BASELINE_NAME

    def covers(self, path: str) -> bool:
        """Whether a file, by its path from `folder`, is a model to check."""
        is_model = any(
            each.names_model(path) for each in (_EVERYTHING if self.models is None else self.models)
        )
        return is_model and not any(each.matches(path) for each in self.exclude)

    def runs_of(self, path: str) -> list[Run]:
        """Every entry that names the model."""
        named = (run for run in self.runs if any(each.matches(path) for each in run.paths))
        return [run for run in named if not any(each.matches(path) for each in run.exclude)]

    def model_paths(self) -> list[Path] | None:
        """The models on disk that the globs match, or None when no globs are configured."""
        if self.models is None:
            return None
        paths: set[Path] = set()
        for pattern in self.models:
            if not (matched := list(self.on_disk(pattern))):
                raise InputError(f"{self.file}: models: {pattern.text!r} matches no model")
            paths.update(self.folder / path for path in matched if self.covers(path))
        here = Path.cwd()
        return [path.relative_to(here) if path.is_relative_to(here) else path for path in sorted(paths)]

    def on_disk(self, pattern: Pattern = _EVERYTHING[0]) -> Iterator[str]:
        """Wildcards pass over hidden folders and Python environments."""
        start = Path(*takewhile(lambda part: not glob.has_magic(part), pattern.text.split("/")))
        inside = glob.iglob("**", root_dir=self.folder / start, recursive=True)  # noqa: PTH207
        for path in (start, *(start / name for name in inside)):
            environments = (is_environment(self.folder / each) for each in path.parents[:-1])
            if (
                pattern.names_model(path.as_posix())
                and (self.folder / path).is_file()
                and not any(environments)
            ):
                yield path.as_posix()


def load_config(folder: Path) -> Config:
    """The nearest configuration from `folder` up to the repository's root; else that root's defaults."""
    folder = folder.resolve()
    for place in (folder, *folder.parents):
        files = [file for file in (place / CONFIG_NAME, place / "pyproject.toml") if file.exists()]
        sections = [section for section in map(_section_in, files) if section]
        if len(sections) > 1:
            raise InputError(f"{place}: both {CONFIG_NAME} and pyproject.toml configure onnxdiff; keep one")
        if sections:
            return _config(sections[0])
        if (place / ".git").exists():
            return Config(place)
    return Config(folder)


def read_config(file: Path) -> Config:
    if not (section := _section_in(file.parent.resolve() / file.name)):
        raise InputError(f"{file}: it has no [tool.onnxdiff] table")
    return _config(section)


def committed_config(config: Config, copy_of: Callable[[Path], AbstractContextManager[Path]]) -> Config:
    """The configuration as a commit has it in the same place. Where it has none, this one stays."""
    usual = config.folder / CONFIG_NAME, config.folder / "pyproject.toml"
    for file in usual if config.file in (None, *usual) else filter(None, [config.file]):
        with copy_of(file) as copy:
            if copy.exists() and (section := _section_in(file, copy)):
                return _config(section)
    return config


def _section_in(file: Path, copy: Path | None = None) -> Section | None:
    try:
        document = Section(tomllib.loads((copy or file).read_text(encoding="utf-8-sig")), file)
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: TOML must be saved as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file}: not valid TOML: {error}") from error
    tools = document.table("tool")
    if file.name != "pyproject.toml":
        is_wrapped = document.values.keys() == {"tool"} and tools.values.keys() == {"onnxdiff"}
        return tools.table("onnxdiff") if is_wrapped else document
    for section in (document, tools):
        for key in section.values:
            if nearest_names(key, ["onnxdiff"], cutoff=0.85) and (section.name, key) != ("tool", "onnxdiff"):
                raise section.error(key, "did you mean [tool.onnxdiff]?")
    return tools.table("onnxdiff") if "onnxdiff" in tools.values else None


def _config(section: Section) -> Config:
    if (version := section.count("format") or CONFIG_FORMAT) > CONFIG_FORMAT:
        raise section.error("", f"configuration format {version} needs a newer onnxdiff")
    section.allow(*_KEYS)
    for key in ("schema-modules", "contrib", "used-operators-only"):
        if section.values.get(key) and "snapshot" not in section.values:
            raise section.error(key, "it has no effect without a `snapshot`")
    severities = section.table("severity")
    return Config(
        section.file.parent,
        section.file,
        models=section.patterns("models") if "models" in section.values else None,
        exclude=section.patterns("exclude"),
        against=section.get("against", str),
        fail_on=_severity(section, "fail-on"),
        baseline=section.path("baseline"),
        snapshot=section.path("snapshot"),
        schema_modules=section.strings("schema-modules"),
        contrib=bool(section.get("contrib", bool)),
        used_operators_only=bool(section.get("used-operators-only", bool)),
        opsets=_opset_ranges(section.table("opsets")),
        banned_operators=tuple(re.sub(":+", ".", each) for each in section.strings("banned-operators")),
        severities={_rule(severities, "", key): _severity(severities, key) for key in severities.values},
        ignores=_ignores(section),
        tolerances=_tolerances(section),
        runs=_runs(section),
        runtimes=tuple(_runtime(section, "runtimes", text) for text in section.strings("runtimes")),
    )


def _severity(section: Section, key: str) -> Severity:
    return Severity(section.choice(key, list(map(str, Severity))) or Severity.BREAKING)


def _rule(section: Section, key: str, name: str) -> str:
    known = [*catalogue(), *map(str, Area)]
    if name not in known:
        raise section.error(key, unknown("rule", name, known, "`onnxdiff rules` lists them"))
    if not is_waivable(name):
        raise section.error(
            key,
            f"{name} marks a check that was not made, so it cannot be changed; `exclude` skips a model",
        )
    return name


def _opset_ranges(section: Section) -> dict[str, Bounds]:
    """A domain has several spellings, so TOML lets it stand twice. Then both ranges apply."""
    ranges: dict[str, Bounds] = {}
    for domain, bounds in _opsets(section, ""):
        lows, highs = zip(bounds, ranges.get(domain, (None, None)), strict=True)
        low = max((each for each in lows if each is not None), default=None)
        high = min((each for each in highs if each is not None), default=None)
        if low is not None and high is not None and low > high:
            raise section.error(domain, f"min {low} is above max {high}")
        ranges[domain] = low, high
    return ranges


def _opsets(section: Section, prefix: str) -> Iterator[tuple[str, Bounds]]:
    for key, value in section.values.items():
        if prefix and key in ("min", "max"):
            continue
        # TOML reads a domain without quotes as tables within tables.
        if isinstance(value, dict) and any(isinstance(inner, dict | list) for inner in value.values()):
            yield from _opsets(section.table(key), f"{prefix}{key}.")
            if not value.keys() & {"min", "max"}:
                continue
            value = {name: value[name] for name in value.keys() & {"min", "max"}}
        domain = domain_label(prefix + key)
        is_typo = domain in ("default", "onnx", "ml") or nearest_names(domain, _STANDARD_DOMAINS, cutoff=0.8)
        if is_typo and domain not in _STANDARD_DOMAINS:
            raise section.error("", unknown("domain", domain, _STANDARD_DOMAINS))
        if isinstance(value, list) and len(value) == 2:
            value = dict(zip(("min", "max"), value, strict=True))
        if not (value and isinstance(value, dict)):
            raise section.expected(key, "a range, such as { min = 13, max = 21 }")
        bounds = Section({key: value}, section.file, section.name).table(key)
        bounds.allow("min", "max")
        yield domain, (bounds.count("min"), bounds.count("max"))


def _ignores(section: Section) -> tuple[Ignore, ...]:
    written = section.values.get("ignore")
    if written and isinstance(written, str | list) and all(isinstance(each, str) for each in written):
        return (Ignore(frozenset(_rule(section, "ignore", name) for name in section.strings("ignore")), ()),)
    ignores = []
    for entry in section.tables("ignore"):
        entry.allow("rules", "paths", "reason")
        entry.get("reason", str)
        rules, paths = entry.strings("rules"), entry.patterns("paths")
        # An empty list must not be taken for a key left out, which stands for everything.
        if not (rules or paths) or [] in entry.values.values():
            raise entry.error("", "expected `rules`, `paths` or both, and no empty list")
        ignores.append(Ignore(frozenset(_rule(entry, "rules", name) for name in rules), paths))
    return tuple(ignores)


def _tolerances(section: Section) -> dict[str, float]:
    return {key: value for key in ("rtol", "atol") if (value := section.tolerance(key)) is not None}


def _thresholds(section: Section) -> dict[str, float]:
    bounds = {key: value for key in THRESHOLDS if (value := section.tolerance(key)) is not None}
    try:
        return dict(RunOptions(thresholds=bounds).thresholds)
    except InputError as error:
        raise section.error("", str(error)) from error


def _runtime(section: Section, key: str, text: str) -> str:
    try:
        return str(parse_runtime(text))
    except InputError as error:
        raise section.error(key, str(error)) from error


def _runs(section: Section) -> tuple[Run, ...]:
    if isinstance(wanted := section.values.get("run"), bool):
        return (Run(_EVERYTHING, {}),) * wanted
    runs = []
    for number, entry in enumerate(section.tables("run"), 1):
        entry.allow(
            "paths", "exclude", "inputs", "dims", "seed", "rtol", "atol", "device", "runtime", *THRESHOLDS
        )
        dims = entry.table("dims")
        options = {
            "inputs": entry.paths("inputs") or None,
            "thresholds": _thresholds(entry) or None,
            "dims": {name: dims.count(name) for name in dims.values},
            "seed": entry.count("seed"),
            "device": entry.get("device", str),
            "runtime": None
            if (text := entry.get("runtime", str)) is None
            else _runtime(entry, "runtime", text),
        }
        given = {name: value for name, value in options.items() if value is not None}
        paths = entry.patterns("paths") or _EVERYTHING
        runs.append(Run(paths, given | _tolerances(entry), entry.patterns("exclude"), number))
    return tuple(runs)
