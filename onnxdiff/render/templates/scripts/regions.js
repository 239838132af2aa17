// Each distinct change, drawn once, with a way to step through its instances.

/** For each entry, the instance that was last drawn. */
const instances = new Map();

const isEdit = (entry) => ["graph", "opset", "weights"].includes(entry.area);

function drawingLegend() {
  const names = {
    removed: "removed",
    added: "added",
    changed: "changed",
    same: "unchanged",
    folded: "not drawn",
  };
  return make(
    "p.legend",
    {},
    Object.entries(names).map(([status, name]) => make(`b.key.${status}`, {}, MARKS[status], name)),
  );
}

function regionsSection() {
  const model = currentModel();
  const isDrawn = (found) => found.model === model && found.nodes.some((node) => node.status !== "same");
  const changes = narrowed()
    .hits.filter(({ entry }) => isEdit(entry))
    .map(({ entry, members }) => ({ entry, members: members.filter(isDrawn) }))
    .filter(({ members }) => members.length);
  const [items, draw] = model.nodes.length ? [changes, changeFigure] : [model.regions, regionFigure];
  if (!items.length) return null;
  const list = make("div.regions");
  return [
    make("h2", {}, "Changed regions"),
    drawingLegend(),
    list,
    paged(list, items, draw, { step: 6, noun: "drawing" }),
  ];
}

function changeFigure({ entry, members }) {
  if (members.includes(currentFinding())) instances.set(entry, currentFinding());
  const found = members.includes(instances.get(entry)) ? instances.get(entry) : members[0];
  const title = entry.group ? headingOf(entry, members.length) : found.message;
  const caption = make(
    "figcaption",
    {},
    make(
      "div",
      {},
      make("b", {}, said(found, title)),
      link(
        "a.name",
        { finding: found.id, node: "", at: "finding" },
        {},
        breakable(found.where ?? found.subject),
      ),
    ),
    stepper(members, found, (other) => ({ finding: other.id, node: "" })),
  );
  found.region ??= surroundings(found.nodes);
  return make("figure.card", {}, caption, drawing(found.region, title));
}

/** A report that was made without a map still has the first instance of each change. */
function regionFigure(region) {
  const title = region.count > 1 ? `${number(region.count)} \u00d7 ${region.title}` : region.title;
  return make("figure.card", {}, make("figcaption", {}, make("b", {}, title)), drawing(region, title));
}
