"""What the kernel tables say of a model, for people and for programs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from onnxdiff.findings import Finding, Severity
from onnxdiff.model import Model
from onnxdiff.opsets.domains import plain_domain
from onnxdiff.rules.conversions import KERNEL_MISSING, MISCOMPUTED
from onnxdiff.runtime.kernel_tables import Cause, Obstacle, Release, loading_releases, releases_text

Obstacles = Mapping[Release, Sequence[Obstacle]]
"""Oldest release first."""

_MOST_CAUSES = 3
_OF_VERSIONS = Cause.OPSET, Cause.IR_VERSION


def loading_report(
    model: Model, obstacles: Obstacles
) -> tuple[list[Finding], dict[str, str], dict[str, Any]]:
    """Findings, the summary line and figures."""
    figures = [release_figures(release, found) for release, found in obstacles.items()]
    return list(_findings(obstacles)), {"onnxruntime": _line(model, obstacles)}, {"onnxruntime": figures}


def release_figures(release: Release, found: Sequence[Obstacle]) -> dict[str, Any]:
    return {
        "release": release.name,
        "newest_opset": release.opsets[""],
        "loads": not any(each.stops_loading for each in found),
        "obstacles": [each.message for each in found if each.stops_loading],
        "wrong_results": [each.message for each in found if not each.stops_loading],
    }


def first_obstacle(found: Sequence[Obstacle]) -> Obstacle | None:
    """The one to name. A new IR version mostly comes with a new opset, and a plug-in may supply a domain."""
    ranks = {Cause.OPSET: -1, Cause.UNKNOWN_DOMAIN: 1}
    stopping = (each for each in found if each.stops_loading)
    return min(stopping, key=lambda each: ranks.get(each.cause, 0), default=None)


def _line(model: Model, obstacles: Obstacles) -> str:
    stopped = defaultdict(list)
    for release, found in obstacles.items():
        if obstacle := first_obstacle(found):
            stopped[_brief(model, obstacle)].append(release)
    loading = loading_releases(obstacles)
    parts = [f"loads on {releases_text(loading)}" if loading else "loads on no release"]
    if wrong := [release for release in loading if obstacles[release]]:
        parts[0] += f", with wrong results on {releases_text(wrong)}"
    causes = sorted(stopped.items(), key=lambda item: -item[1][-1].minor)
    parts += [f"{cause} stops {releases_text(those)}" for cause, those in causes[:_MOST_CAUSES]]
    return "; ".join(parts)


def _brief(model: Model, obstacle: Obstacle) -> str:
    match obstacle.cause:
        case Cause.OPSET:
            domain = plain_domain(obstacle.subject)
            return f"{domain or 'opset'} {model.opsets[domain]}"
        case Cause.IR_VERSION:
            return f"IR {model.proto.ir_version}"
        case Cause.UNKNOWN_DOMAIN:
            return f"without a plug-in, {obstacle.subject}"
        case Cause.FAULT:
            return f"a known fault at {obstacle.subject}"
    return (
        obstacle.message.removeprefix("has no kernel for ")
        if obstacle.cause is Cause.TYPES
        else obstacle.subject
    )


def _findings(obstacles: Obstacles) -> Iterator[Finding]:
    """The line says enough of an older release that lacks the opset, and of a domain that none knows."""
    newest = list(obstacles)[-1]
    having: dict[str, dict[Release, Obstacle]] = defaultdict(dict)
    for release, found in reversed(list(obstacles.items())):
        is_too_old = release is not newest and any(each.cause in _OF_VERSIONS for each in found)
        for obstacle in () if is_too_old else found:
            if obstacle.cause is not Cause.UNKNOWN_DOMAIN:
                having[obstacle.message][release] = obstacle
    for message, those in having.items():
        obstacle = next(iter(those.values()))
        rule, node = (
            KERNEL_MISSING if obstacle.stops_loading else MISCOMPUTED,
            next(iter(obstacle.nodes), None),
        )
        yield rule.finding(
            node.op_type if node else obstacle.subject,
            node.where if node else obstacle.subject,
            f"onnxruntime {releases_text(those)} {message}.",
            severity=None if newest in those else Severity.INFO,
            details={"nodes": len(obstacle.nodes), "releases": [each.name for each in reversed(those)]},
        )
