// The relative error of each compared value in running order, on a log scale.

const [CHART_HEIGHT, CHART_LEFT, CHART_RIGHT, CHART_TOP, CHART_BOTTOM] = [260, 66, 18, 26, 34];
/** Clear of the axis's labels, with its letter. */
const FIRST_DOT = CHART_LEFT + 12;
const USUAL_DECADES = 12;

/** Heights from 0 to 1, between a lane for exact agreement and one for NaN and infinity. */
function logScale(sizes) {
  const logs = Float64Array.from(
    sizes.filter((size) => size > 0 && size < Infinity),
    Math.log10,
  ).sort();
  // A few wild values, as after an attention mask, would flatten the rest. They sit on the scale's ends.
  const usual = logs.filter((log) => Math.abs(log - logs[(logs.length - 1) >> 1]) <= USUAL_DECADES);
  const low = Math.floor(usual[0] ?? 0);
  const high = Math.max(Math.ceil(usual.at(-1) ?? 0), low + 1);
  const hasInfinite = sizes.includes(Infinity);
  const [bottom, top] = [0.12, hasInfinite ? 0.88 : 1];
  const height = (log) => bottom + (top - bottom) * Math.min(Math.max((log - low) / (high - low), 0), 1);
  const decades = [low];
  for (let decade = high; decade > low; decade -= Math.ceil((high - low) / 7)) decades.push(decade);
  const sign = (decade) =>
    decade === low && logs[0] < low ? "\u2264 " : decade === high && logs.at(-1) > high ? "\u2265 " : "";
  const ticks = decades.map((decade) => [height(decade), sign(decade) + (decade ? `1e${decade}` : "1")]);
  return {
    ticks: [[0, "0"], ...ticks, ...(hasInfinite ? [[1, "inf"]] : [])],
    heightOf: (size) => (size === Infinity ? 1 : size && height(Math.log10(size))),
  };
}

const placeOf = ({ node, place }) => (node ? `${node.name} (${node.label})` : place);
const figuresOf = ({ relative, maxAbs }) =>
  `relative error ${figure(relative)}, largest difference ${figure(maxAbs)}`;

function errorsSection() {
  const modules = chosenModules();
  const errors = currentModel().errors.filter(({ node }) => !modules || modules.has(node?.module));
  if (!errors.length) return null;
  const width = byId("column").querySelector("main").clientWidth - 2;
  const sizes = errors.map((error) => magnitude(error.relative));
  const { ticks, heightOf } = logScale(sizes);
  const xOf = (at) =>
    Math.round(FIRST_DOT + ((width - FIRST_DOT - CHART_RIGHT) * at) / Math.max(errors.length - 1, 1));
  const yOf = (height) =>
    Math.round(CHART_HEIGHT - CHART_BOTTOM - height * (CHART_HEIGHT - CHART_TOP - CHART_BOTTOM));

  // Each stretch is shown by its worst value, so that no spike is lost.
  const worst = stretches([...sizes.keys()], Math.min(500, width)).map((stretch) =>
    largest(stretch, (at) => sizes[at]),
  );
  const first = sizes.findIndex(Boolean);
  const marked =
    first < 0
      ? []
      : [
          ["A", "First nonzero error", first],
          ["B", "Largest", largest(worst, (at) => sizes[at])],
        ];
  const chosen = errors.findIndex(({ node }) => node && node === currentNode());
  const dots = [...new Set([...worst, first, chosen])]
    .filter((at) => at >= 0)
    .sort((a, b) => a - b)
    .map((at) => ({ error: errors[at], x: xOf(at), y: yOf(heightOf(sizes[at])) }));

  const axis = CHART_HEIGHT - 8;
  const chart = make(
    "svg.curve",
    {
      role: "group",
      "aria-label": "Relative error of each compared value, in running order",
      width,
      height: CHART_HEIGHT,
      onclick: (event) => chooseNearest(event, dots),
    },
    ticks.map(([height, label]) => [
      make("line", { x1: CHART_LEFT, x2: width - CHART_RIGHT, y1: yOf(height), y2: yOf(height) }),
      make("text.end", { x: CHART_LEFT - 6, y: yOf(height) + 4 }, label),
    ]),
    make("text", { x: CHART_LEFT, y: axis }, `${counted(errors.length, "value")}, in running order \u2192`),
    marked.map(([letter, , at], index) =>
      make(
        "g.marked",
        { transform: `translate(${xOf(at)} ${yOf(heightOf(sizes[at]))})` },
        make("circle", { r: 7 }),
        make("text", { x: index ? 3 : -12, y: -11 }, letter),
      ),
    ),
    roving(make("g", {}, dots.map(dotElement))),
  );
  const line = ([letter, name, at]) => {
    const error = errors[at];
    return make(
      "p",
      {},
      make("b", {}, letter),
      ` ${name}: `,
      error.node ? nodeLink(error.node) : error.place,
      `, ${figuresOf(error)}`,
    );
  };
  const caption = make(
    "figcaption",
    {},
    marked.length ? marked.map(line) : make("p", {}, "Every compared value is identical."),
    sizes.includes(Infinity) && note("inf also stands for NaN, and for a value whose shape or type differs."),
  );
  return [make("h2", {}, "Error along the graph"), make("figure.card", {}, chart, caption)];
}

function dotElement({ error, x, y }) {
  const says = `${placeOf(error)}: ${figuresOf(error)}`;
  const parts = [make("title", {}, says), make("circle", { cx: x, cy: y, r: 3 })];
  if (!error.node) return make("g.dot", {}, parts);
  return link(
    `svg:a.dot.${error.node.status}`,
    toNode(error.node),
    { "data-node": error.node.id, "aria-label": says },
    parts,
  );
}

/** A dot is too small for a finger. */
function chooseNearest(event, dots) {
  if (event.target.closest("a")) return;
  const { left, top } = event.currentTarget.getBoundingClientRect();
  const distance = (dot) => Math.hypot(dot.x + left - event.clientX, dot.y + top - event.clientY);
  const nearest = largest(dots, (dot) => -distance(dot));
  if (nearest.error.node && distance(nearest) < 30) go(toNode(nearest.error.node));
}
