"""The findings that a repository has accepted, and their stored form."""

from __future__ import annotations

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from onnxdiff.errors import InputError
from onnxdiff.findings import Finding, Severity
from onnxdiff.rules import catalogue
from onnxdiff.util.atomic import replacing

BASELINE_FORMAT = 1
KIND = "onnxdiff-accepted"
_IDENTIFYING_FIELDS = ("file", "rule", "subject", "old", "new")
_IDENTIFYING_DETAILS = ("attribute", "domain", "digest", "part")
_LONGEST_NOTE = 200
_MOST_SPELLED_OUT = 20


@dataclass(frozen=True, slots=True, order=True)
class Acceptance:
    file: str
    rule: str
    note: str
    """For the reader alone, who may rewrite it."""
    fingerprints: tuple[str, ...]


def fingerprints(findings: Iterable[Finding]) -> Iterator[str]:
    """From what a finding is about and its values, not from its wording. Give the findings as they are
    before the policy rates them. Stored baselines depend on this staying as it is."""
    seen: Counter[str] = Counter()
    for finding in findings:
        record = finding.to_dict()
        details = record["details"]
        # The place of an added node is what reads it, since its own name is cosmetic.
        facts = [*map(record.get, _IDENTIFYING_FIELDS), details.get("place", finding.where)]
        # A rule's milder or graver case, such as an optional input and a required one, is another change.
        grade = None if finding.severity is catalogue()[finding.rule].severity else finding.severity
        text = json.dumps([*facts, grade, *map(details.get, _IDENTIFYING_DETAILS)], sort_keys=True)
        # Accepting one finding does not accept a second just like it.
        seen[text] += 1
        yield hashlib.sha256(f"{text}{seen[text]}".encode()).hexdigest()[:16]


def acceptances_of(findings: Iterable[tuple[str, Finding]]) -> Iterator[Acceptance]:
    """A reviewer sees breaking findings one by one. The others share an entry for their file and rule."""
    groups: dict[tuple[str, str, Severity], dict[str, Finding]] = defaultdict(dict)
    for fingerprint, finding in findings:
        groups[finding.file, finding.rule, finding.severity][fingerprint] = finding
    for (file, rule, severity), group in groups.items():
        if len(group) == 1 or (severity is Severity.BREAKING and len(group) <= _MOST_SPELLED_OUT):
            yield from (Acceptance(file, rule, _note(finding), (key,)) for key, finding in group.items())
        else:
            note = f"{len(group):,} findings, such as: {_note(next(iter(group.values())))}"
            yield Acceptance(file, rule, note, tuple(sorted(group)))


def _note(finding: Finding) -> str:
    place = "" if finding.where in finding.message else f"{finding.where}: "
    return (place + finding.message)[:_LONGEST_NOTE]


def narrowed(acceptance: Acceptance, live: Collection[str]) -> Acceptance:
    return replace(acceptance, fingerprints=tuple(each for each in acceptance.fingerprints if each in live))


def read_baseline(path: Path) -> list[Acceptance]:
    """Without the file, nothing is accepted."""
    try:
        stored = json.loads(content := path.read_bytes())
        if not isinstance(stored, dict) or stored.get("kind") != KIND:
            raise InputError(f"{path}: not a file of accepted findings; `onnxdiff check --accept` writes one")
        if type(stored["format"]) is not int:
            raise TypeError("its format must be a whole number")
        if stored["format"] > BASELINE_FORMAT:
            raise InputError(f"{path}: format {stored['format']} needs a newer onnxdiff")
        return [_acceptance(entry) for entry in stored["accepted"]]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except KeyError as error:
        raise InputError(f"{path}: it is damaged: {error} is missing") from error
    except (ValueError, TypeError, RecursionError) as error:
        cause = "it has a merge conflict" if b"\n=======" in content else f"it is damaged: {error}"
        raise InputError(f"{path}: {cause}") from error


def _acceptance(entry: dict[str, object]) -> Acceptance:
    file, rule, listed = entry["file"], entry["rule"], entry["fingerprints"]
    if not (isinstance(listed, list) and all(isinstance(each, str) for each in (file, rule, *listed))):
        raise TypeError("an entry needs a file, a rule and a list of fingerprints, all strings")
    return Acceptance(str(file), str(rule), str(entry.get("note", "")), tuple(listed))


def write_baseline(acceptances: Sequence[Acceptance], path: Path) -> None:
    """Sorted, with an entry on each line, so that a diff of the file shows just what was accepted."""
    lines = ",".join(f"\n    {json.dumps(asdict(each), ensure_ascii=False)}" for each in sorted(acceptances))
    text = f'{{\n  "format": {BASELINE_FORMAT},\n  "kind": "{KIND}",\n  "accepted": [{lines}\n  ]\n}}\n'
    with replacing(path) as stream:
        # A file name that is not UTF-8 has lone surrogates, which this spells as JSON does.
        stream.write(text.encode(errors="backslashreplace"))
