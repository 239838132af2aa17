// A region as a picture, whose boxes lead to their nodes.

const [LONGEST_LINE, MOST_LINES, LINE_HEIGHT] = [27, 4, 13];
const [LABEL_PIXELS, DETAIL_PIXELS] = [7.4, 6.1];

const columnsOf = (text) => text.length + (text.match(/[\u1100-\uffff]/g)?.length ?? 0);

/** A name in lines that end at its separators. One that is too long keeps its start, which tells the layer. */
function wrapped(name) {
  const lines = [];
  for (const word of piecesOf(name).flatMap(
    (piece) => piece.match(new RegExp(`.{1,${LONGEST_LINE}}`, "gu")) ?? [],
  )) {
    if (lines.length && lines.at(-1).length + word.length <= LONGEST_LINE) lines.push(lines.pop() + word);
    else lines.push(word);
  }
  return lines.length > MOST_LINES ? [...lines.slice(0, MOST_LINES - 1), `\u2026${lines.at(-1)}`] : lines;
}

function boxOf(record) {
  const label =
    (MARKS[record.status] ?? "") +
    (record.label.length > 44 ? `${record.label.slice(0, 43)}\u2026` : record.label);
  const lines = [
    ...wrapped(record.detail ?? "").map((text) => ["detail", text]),
    ...(record.notes ?? []).map((text) => ["untold", text]),
  ];
  const widest = Math.max(
    columnsOf(label) * LABEL_PIXELS,
    ...lines.map(([, text]) => columnsOf(text) * DETAIL_PIXELS),
  );
  return {
    ...record,
    text: label,
    lines,
    width: Math.ceil(Math.max(widest, 44)) + 16,
    height: 26 + lines.length * LINE_HEIGHT,
  };
}

function boxElement(box) {
  const top = -box.height / 2;
  const says = `${box.status === "same" ? "unchanged" : box.status}: ${box.label} ${box.detail ?? ""}`;
  const children = [
    make("title", {}, says),
    make("rect", {
      x: -box.width / 2,
      y: top,
      width: box.width,
      height: box.height,
      rx: box.node?.isStored ? 14 : 4,
    }),
    make("text.label", { y: top + 17 }, box.text),
    box.lines.map(([kind, text], at) => make(`text.${kind}`, { y: top + 30 + at * LINE_HEIGHT }, text)),
  ];
  const attributes = { transform: `translate(${box.x} ${box.y})`, "data-box": box.id };
  if (!box.node) return make(`g.box.${box.status}`, attributes, children);
  return link(
    `svg:a.box.${box.status}`,
    toNode(box.node),
    { ...attributes, "data-node": box.id, "aria-label": says },
    children,
  );
}

function arrowElement({ from, to, points, status }) {
  const steps = points.slice(1).map(([x, y], at) => {
    const [lastX, lastY] = points[at];
    const middle = (lastY + y) / 2;
    return y === lastY ? "" : `C${lastX} ${middle} ${x} ${middle - Math.sign(y - lastY) * 4} ${x} ${y}`;
  });
  const ends = { "data-from": from.id, "data-to": to.id };
  return make(`path.arrow.${status}`, {
    d: `M${points[0].join(" ")}${steps.join("")}`,
    "marker-end": `url(#head-${status})`,
    ...ends,
  });
}

function drawing(region, title) {
  const boxes = new Map(region.nodes.map((record) => [record.id, boxOf(record)]));
  const arrows = region.edges.map((edge) => ({
    from: boxes.get(edge.from),
    to: boxes.get(edge.to),
    status: edge.status,
  }));
  const { width, height } = layOut(
    [...boxes.values()],
    arrows.filter((arrow) => arrow.from !== arrow.to),
  );
  const picture = make(
    "svg",
    { role: "group", "aria-label": title, width, viewBox: `0 0 ${width} ${height}` },
    arrows.filter((arrow) => arrow.points).map(arrowElement),
    [...boxes.values()].map(boxElement),
  );
  // It shrinks to fit as long as it stays readable, and scrolls past that.
  picture.style.minWidth = `${Math.round(width * 0.85)}px`;
  const canvas = make("div.canvas", {}, picture);
  requestAnimationFrame(() => (canvas.scrollLeft = (canvas.scrollWidth - canvas.clientWidth) / 2));
  return [
    canvas,
    region.leftOut > 0 &&
      note(`${counted(region.leftOut, "more node")} of this change did not fit the drawing.`),
  ];
}

/** Leads from one finding of a group to the others. `change` gives the step in the address for each. */
function stepper(members, found, change) {
  const at = members.indexOf(found);
  const step = (by, text, name) =>
    link(
      "a.button",
      change(members.at((at + by) % members.length)),
      { "aria-label": name, "data-key": `${name} ${members[0].id}` },
      text,
    );
  return (
    members.length > 1 &&
    make(
      "span.stepper",
      {},
      step(-1, "\u2039", "Previous instance"),
      `${number(at + 1)} of ${number(members.length)}`,
      step(1, "\u203a", "Next instance"),
    )
  );
}
