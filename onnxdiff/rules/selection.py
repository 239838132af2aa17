"""Choosing findings by area or rule, and what the chosen ones add up to."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from onnxdiff.errors import InputError
from onnxdiff.findings import Area, Finding, Outcome, Rule
from onnxdiff.rules import catalogue, is_undecided
from onnxdiff.util.wording import nearest_names


@dataclass(frozen=True, slots=True)
class Selection:
    only: frozenset[str] = frozenset()
    ignore: frozenset[str] = frozenset()

    @classmethod
    def of(cls, only: str | Iterable[str], ignore: str | Iterable[str]) -> Selection:
        """Each name is an area or a rule id. Several may share one string, with commas between them."""
        return cls(_known(only), _known(ignore))

    @property
    def is_everything(self) -> bool:
        return not (self.only or self.ignore)

    def covers(self, area: Area) -> bool:
        """Whether any rule of the area is chosen."""
        return self.is_everything or any(
            rule.area is area and self._chooses(rule) for rule in catalogue().values()
        )

    def covers_all(self, area: Area) -> bool:
        return all(self._chooses(rule) for rule in catalogue().values() if rule.area is area)

    def keep(self, findings: Iterable[Finding]) -> list[Finding]:
        """What could not be checked stays for as long as its area does."""
        if self.is_everything:
            return list(findings)
        rules = catalogue().values()
        kept = {
            rule.id for rule in rules if (self.covers(rule.area) if rule.undecided else self._chooses(rule))
        }
        return [finding for finding in findings if finding.rule in kept]

    def _chooses(self, rule: Rule) -> bool:
        """A rule's own id goes before its area, so `--ignore graph --only node-added` keeps that one."""
        for name in (rule.id, rule.area.value):
            if name in self.ignore or name in self.only:
                return name not in self.ignore
        return not self.only


EVERYTHING = Selection()


def differences(findings: Iterable[Finding]) -> list[Finding]:
    """The findings that make two things different: neither cosmetic nor undecided."""
    return [f for f in findings if f.area is not Area.COSMETIC and not is_undecided(f)]


def outcome_of(findings: Iterable[Finding]) -> Outcome:
    serious = [finding for finding in findings if finding.area is not Area.COSMETIC]
    return Outcome.FAILED if differences(serious) else Outcome.UNDECIDED if serious else Outcome.PASSED


def _known(given: str | Iterable[str]) -> frozenset[str]:
    texts = [given] if isinstance(given, str) else given
    names = [name.strip().lower() for text in texts for name in text.split(",") if name.strip()]
    for name in names:
        if name not in (known := [*map(str, Area), *catalogue()]):
            nearest = nearest_names(name, known, cutoff=0.5)
            advice = f"did you mean {nearest[0]!r}?" if nearest else "`onnxdiff rules` lists them"
            raise InputError(f"there is no area or rule {name!r}: {advice}")
    return frozenset(names)
