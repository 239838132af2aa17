"""Convert random models, and judge each result by onnxruntime on inputs that verification did not see.

    python -m tests.conversion.differential 10000 [--first SEED] [--jobs N] [--recipes PATTERN]

Prints each seed that is not right, and the counts. Exits with 1 if any is wrong or crashed.
"""

import argparse
import itertools
import re
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import onnxdiff
from tests.conversion.random_graphs import NEWEST, OLDEST, ONNXRUNTIME_ERRORS, VALUES, random_graph, session
from tests.conversion.recipes import RECIPES

RIGHT = "right"
REPORTED = "differs as reported"
REFUSED = "refused"
UNVERIFIED = "exit 3"
NO_KERNEL = "no kernel in onnxruntime"
WRONG = "silently wrong"
CRASHED = "crashed"
OUTCOMES = (RIGHT, REPORTED, REFUSED, UNVERIFIED, NO_KERNEL, WRONG, CRASHED)
_TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-6}


def judge(seed, pattern=""):
    """The outcome for one seed, and its cause."""
    rng = np.random.default_rng(seed)
    # Most operators that need a decomposition are recent ones.
    opset = int(rng.integers(OLDEST, NEWEST + 1, 2).max())
    to = int(rng.choice([other for other in range(OLDEST, NEWEST + 1) if other != opset]))
    graph = random_graph(rng, opset, [row for row in RECIPES if re.search(pattern, row[0].__name__)])
    if not graph.steps:
        return RIGHT, ""
    is_stale = graph.pick(True, False)
    try:
        conversion = onnxdiff.convert(graph.model(is_stale=is_stale), to=to)
        with np.errstate(all="ignore"):
            outcome, cause = _judged(graph, conversion)
    except onnxdiff.VerificationError as error:
        outcome, cause = UNVERIFIED, error
    except onnxdiff.ConversionError as error:
        outcome, cause = REFUSED, error
    except Exception:
        outcome, cause = CRASHED, traceback.format_exc(-2)
    return outcome, f"{opset} to {to}{', stale' * is_stale}: {' '.join(str(cause).split())}"


class _Pair:
    """A model and its conversion."""

    def __init__(self, graph, conversion):
        self.steps = graph.steps
        self.models = graph.model(is_stale=False), conversion.to_proto()
        # onnxruntime trips over a stale declaration that a branch reads, in the source as well.
        if any(node.op_type == "If" for node in self.models[1].graph.node):
            del self.models[1].graph.value_info[:]
            for output in self.models[1].graph.output:
                output.type.tensor_type.ClearField("shape")
        self.sessions = list(map(session, self.models))
        notes = [finding for finding in conversion.report.findings if finding.rule == "meaning-chosen"]
        self.notes = [
            " ".join(note.message for note in notes if f"step{position}_" in note.where)
            for position in range(len(self.steps))
        ]

    def on_onnxruntime(self, side, feeds):
        return feeds | {name.removesuffix("_out"): y for name, y in self.sessions[side](feeds).items()}

    def by_the_spec(self, side, feeds):
        """Nothing for inputs that onnxruntime lets pass and the spec forbids, like more indices than rows."""
        names = [output.name.removesuffix("_out") for output in self.models[side].graph.output]
        try:
            return dict(zip(names, onnxdiff.backend.prepare(self.models[side]).run(feeds), strict=True))
        except onnxdiff.RunError:
            return {}

    def judged_on(self, feeds):
        try:
            before = self.on_onnxruntime(0, feeds)
        except ONNXRUNTIME_ERRORS:
            return RIGHT, ""
        try:
            after = self.on_onnxruntime(1, feeds)
        except ONNXRUNTIME_ERRORS as error:
            if not self.by_the_spec(0, feeds):
                return RIGHT, ""
            # With such padding onnxruntime fails, or gives another size than later steps expect.
            said = any("SAME" in text for text in self.notes)
            return REPORTED if said else WRONG, f"it fails: {str(error)[-200:]}"
        verdict = RIGHT, ""
        for step, note in zip(self.steps, self.notes, strict=True):
            if not _difference(step, before, after):
                continue
            try:
                # From the result's own values, so that nothing earlier is amplified.
                difference = _difference(step, step.run(after), after)
            except ONNXRUNTIME_ERRORS:
                difference = verdict[0] == RIGHT and _difference(step, before, after)
            if difference and self.by_the_spec(0, feeds):
                if not (note and self._is_excused(step, feeds, after)):
                    return WRONG, f"{step.name}: {difference}"
                verdict = REPORTED, f"{note} {difference}"
        return verdict

    def _is_excused(self, step, feeds, values):
        """A finding excuses inputs that are not finite. On others the result must still follow the spec."""
        if not all(np.isfinite(value).all() for value in step.feeds(values).values()):
            return True
        before, after = (self.by_the_spec(side, feeds) for side in (0, 1))
        return bool(after) and not _difference(step, before, feeds | after)


def _judged(graph, conversion):
    try:
        pair, verdict = _Pair(graph, conversion), (RIGHT, "")
    except ONNXRUNTIME_ERRORS as error:
        return NO_KERNEL if "NOT_IMPLEMENTED" in str(error) else WRONG, error
    for is_resized, kind in itertools.product((False, True), VALUES):
        feeds = graph.sample(kind, is_resized=is_resized)
        outcome, cause = pair.judged_on(feeds)
        if outcome != RIGHT:
            verdict = outcome, f"{cause}, on {kind} values in {[value.shape for value in feeds.values()]}"
        if outcome == WRONG:
            break
    return verdict


def _difference(step, expected, values):
    for name in step.outputs:
        want, got = expected[name], values[name]
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return f"{want.dtype}{list(want.shape)} became {got.dtype}{list(got.shape)}"
        is_same = want == got
        if want.dtype.kind == "f":
            # Rounding follows the size of a sum's terms. Masks say nothing about that.
            floats = [x for x in (want, *step.feeds(values).values()) if x.dtype.kind == "f"]
            largest = max(float(abs(x[abs(x) < np.finfo(x.dtype).max]).max(initial=1)) for x in floats)
            tolerance = _TOLERANCES[min(x.itemsize for x in floats)] * largest
            is_same = np.isclose(got.astype(float), want.astype(float), 0, tolerance, equal_nan=True)
        if want.dtype == np.float16:
            # A weight that is rounded to zero turns an infinity into NaN.
            is_same |= ~np.isfinite(want) & ~np.isfinite(got)
        if not is_same.all():
            return f"{want[~is_same][:4]} became {got[~is_same][:4]} ({want.dtype})"
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=None)
    parser.add_argument("--recipes", default="")
    arguments = parser.parse_args()
    seeds, counts = range(arguments.first, arguments.first + arguments.count), Counter()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        judged = pool.map(partial(judge, pattern=arguments.recipes), seeds)
        for seed, (outcome, cause) in zip(seeds, judged, strict=True):
            counts[outcome] += 1
            if outcome != RIGHT:
                print(f"{seed} {outcome}: {cause[:600]}", flush=True)
    print(", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES))
    return bool(counts[WRONG] or counts[CRASHED])


if __name__ == "__main__":
    sys.exit(main())
