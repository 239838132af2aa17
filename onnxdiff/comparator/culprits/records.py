"""What the search for culprits finds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from onnxdiff.comparator.culprits.boundaries import Region
from onnxdiff.comparator.culprits.examination import Examination
from onnxdiff.comparator.culprits.own_error import OwnError
from onnxdiff.model import Node


@dataclass(eq=False)
class Suspect:
    region: Region
    own: OwnError
    old: list[Node]
    new: list[Node]
    """Both in the files, without Constant nodes and those that compute just as before."""
    lowered: str = ""
    """Set if only the new side is "quantized" or "in half precision"."""
    is_edited: bool = False
    """It would differ at full precision too."""
    effect: float | None = None


class KeepInFloat(NamedTuple):
    names: list[str]
    is_quantized: bool
    """Otherwise the new model is in half precision."""
    error: float
    remaining: float
    """The outputs' relative error now, and with those nodes as in the old model."""


@dataclass
class Blame:
    examination: Examination
    changes: list[Suspect]
    """All that ran alone, in running order."""
    budget: int
    """The most runs with a change undone."""
    culprits: list[Suspect] = field(default_factory=list)
    runs: int = 0
    trials: int = 0
    """Of parts of the model, in bisection."""
    samples: int = 1
    keep_in_float: KeepInFloat | None = None
    not_finite_at: Node | None = None

    def main_culprits(self) -> dict[str, Suspect]:
        """For each new output, the first of those that can reach it."""
        reach, found = self.examination.reached(if_differing=False), dict[str, Suspect]()
        for culprit in reversed(self.culprits):
            found |= {output: culprit for name in culprit.region.gives for output in reach[name]}
        return found


def suspect(examination: Examination, region: Region, own: OwnError) -> Suspect:
    def of(nodes: Iterable[Node]) -> list[Node]:
        return examination.in_files(node for node in nodes if node.op_type != "Constant")

    same = region.same if region.is_changed else ()
    old, new = ([node for node in nodes if node not in same] for nodes in (region.old, region.new))
    if region.cutters[0] is not examination.cutters[0]:
        old = examination.counterparts(region.computing(1))
    served = [node for name in region.gives for node in examination.served.get(name, ())]
    old = old or examination.counterparts(served)
    pairing, computing = examination.comparator.pairing, examination.in_files(region.computing(0))
    is_edited = pairing is not None and any(node.where in pairing.edited for node in computing)
    if (lowered := _lowering(examination, region)) == "in half precision":
        # A converter adds only casts, and a fusion leaves fewer nodes.
        ours, theirs = (sorted(n.op_type for n in region.computing(s) if n.op_type != "Cast") for s in (0, 1))
        is_edited |= len(ours) == len(theirs) and ours != theirs
    return Suspect(region, own, of(old), of(new), lowered, is_edited)


def _lowering(examination: Examination, region: Region) -> str:
    old, new = (any(_is_quantizing(node.op_type) for node in nodes) for nodes in (region.old, region.new))
    if new and not old:
        return "quantized"
    is_halved = not examination.halved.isdisjoint((*region.reads, *region.gives))
    ours, theirs = examination.cutters
    return "in half precision" * (is_halved or (region.is_changed and theirs.has_halves > ours.has_halves))


def _is_quantizing(op_type: str) -> bool:
    is_named_so = any(word in op_type for word in ("Quantize", "quantize", "Integer", "NBits", "Bnb4"))
    return is_named_so or (op_type[:1] == "Q" and op_type[1:2].isupper())
