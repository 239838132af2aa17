"""Whether two C++ or protobuf files are the same apart from comments and layout."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import zip_longest

_HEADER = re.compile(rb"(?:\s+|//[^\n]*(?<!\\)\n|/\*.*?\*/)*+", re.DOTALL)
_TOKEN = re.compile(
    rb"""
    (?P<comment> //[^\n]* | /\*.*?(?:\*/|\Z) )
  | (?:u8|[uUL])? R"(?P<fence>[^\s()\\]{0,16})\( .*? (?:\)(?P=fence)"|\Z)
  | (?P<string> "(?:[^"\\\n]|\\.)*+" )
  | '(?:[^'\\\n]|\\.)*+'
  | (?P<directive> \#[ \t]*define[ \t]+\w+\(? | \# )
  | \d[\w.']* | \w+
  | (?P<line_end> \n )
  | <<= | >>= | \+\+ | -- | && | \|\| | -> | :: | << | [-+*/%&|^<>=!]= | \S
    """,
    re.DOTALL | re.VERBOSE,
)


def same_tokens(old: bytes, new: bytes) -> bool:
    """Both have LF line ends."""
    old, new = (_HEADER.sub(b"", source, count=1) for source in (old, new))
    return old == new or all(was == now for was, now in zip_longest(_tokens(old), _tokens(new)))


def _tokens(source: bytes) -> Iterator[bytes]:
    strings: list[bytes] = []
    in_directive = False
    for match in _TOKEN.finditer(source.replace(b"\\\n", b"")):
        kind = match.lastgroup
        if kind == "string":
            # Literals that follow each other are one, and formatters split long ones.
            strings.append(match[0][1:-1])
        elif kind != "comment" and (kind != "line_end" or in_directive):
            if strings:
                yield b'"%s"' % b"".join(strings)
                strings.clear()
            in_directive = kind == "directive" or (in_directive and kind != "line_end")
            yield b" ".join(match[0].split()) if kind == "directive" else match[0]
    yield b"".join(strings)
