"""Lists and counts as words, and the word that was meant."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import groupby


def listed(items: Iterable[str], most: int = 8) -> str:
    """Such as `a, b and c`, or `a, b and 7 more`."""
    words = list(items)
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spans(numbers: Iterable[int]) -> str:
    """Such as "1-6, 9"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())


def process_ending(status: int) -> str:
    """From its return code. A shell, and whatever exits like one, gives 128 and the signal."""
    number = -status if status < 0 else status - 128
    if number in set(signal.Signals):
        cause = ", perhaps for lack of memory" * (signal.Signals(number).name == "SIGKILL")
        return f"{signal.strsignal(number)} ({signal.Signals(number).name}){cause}"
    return f"it exited with status {status}"


def natural_order(text: str) -> list[str]:
    """A sort key that puts int8 before int16."""
    return [part.zfill(9) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def nearest_names(typed: str, known: Iterable[str], cutoff: float = 0.6) -> list[str]:
    """Up to three, the nearest first. Case does not count, and an underscore may stand for a hyphen."""
    by_spelling = {name.lower().replace("_", "-"): name for name in known}
    found = get_close_matches(typed.lower().replace("_", "-"), by_spelling, cutoff=cutoff)
    return [by_spelling[spelling] for spelling in found]
