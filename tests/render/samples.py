"""Reports for the renderers' tests."""

import io

from onnxdiff.findings import Area, Finding, Outcome, Report, Severity, Table
from onnxdiff.render import write

FORMATS = ("text", "json", "markdown", "html", "github", "junit")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def rendered(report, output_format, verbose=False, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, newline="")
    write(report, output_format, stream, verbose=verbose)
    return stream.buffer.getvalue().decode(stream.encoding)


def finding(message="It changed.", area=Area.GRAPH, severity=Severity.WARNING, where="", **rest):
    rule, subject = rest.pop("rule", "node-changed"), rest.pop("subject", "Relu")
    return Finding(rule, area, severity, subject, where, message, **rest)


def report(*findings, outcome=Outcome.FAILED, **rest):
    return Report("models", "old.onnx -> new.onnx", outcome, "The models differ.", findings, **rest)


def region(title, statuses, label=None, count=1):
    """A chain of nodes."""
    nodes = [
        {"id": f"n{index}", "label": label or f"Op{index}", "detail": label or "", "status": status}
        for index, status in enumerate(statuses)
    ]
    edges = [{"from": f"n{index - 1}", "to": f"n{index}", "status": "same"} for index in range(1, len(nodes))]
    return {"title": title, "count": count, "nodes": nodes, "edges": edges}


def named(name):
    """A report with this name in every place that text from a model can reach."""
    texts = {"where": name, "subject": name, "file": name, "old": name, "new": [name]}
    findings = (
        finding(name, **texts),
        finding("Plain.", **texts),
        finding(name, group=name, **texts),
        finding(name, group=name, **texts),
        finding("Edited.", Area.SOURCE, details={"hunks": f"@@ -1 +1 @@\n {name}\n-{name}\n+{name}\n"}),
        finding("Widened.", Area.SCHEMA, where=f"{name}-13", subject=name),
    )
    data = {
        "regions": [region(name, ["added", "same"], label=name)],
        "modules": [{"module": name, "tensors": 2, "changed": 1, "relative_error": 0.5}],
        "errors": [{"where": name, "op_type": name, "max_abs": 1.0, "relative_error": 0.5}],
    }
    table = Table(name, (name, name), ((name, name),))
    return Report("models", name, Outcome.FAILED, name, findings, {name: name}, (table,), data)


def crowded(count, text="changed in a way that takes a good many words to describe, as some changes do"):
    """Findings in every area and of every severity, a third of them in groups."""
    areas, severities = list(Area), list(Severity)
    findings = (
        finding(
            f"Node {index} {text}.",
            areas[index % len(areas)],
            severities[index // len(areas) % len(severities)],
            f"/encoder/layer.{index}/attention/Op{index}-1",
            subject=f"Op{index}",
            old=index,
            new=[text],
            group=f"rewrite {index % 5}" if index % 3 == 0 else "",
        )
        for index in range(count)
    )
    rows = tuple((f"encoder.layer.{index}", str(index), text) for index in range(count))
    return report(
        *findings,
        summary={area.value: text for area in Area},
        tables=(Table("Ranked", ("tensor", "error", "note"), rows),),
    )
