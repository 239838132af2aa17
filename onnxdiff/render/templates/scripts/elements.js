// Making elements and words. Text from a model only ever becomes a text node or an attribute's value.

const SVG_TAGS = new Set(["svg", "g", "rect", "circle", "line", "path", "text", "tspan", "title"]);
const RIGHT_TO_LEFT = /([\u0590-\u08ff]+(?: [\u0590-\u08ff]+)*)/;
const MARKS = { added: "+ ", removed: "\u2212 ", changed: "~ " };

/** `tag` is a name with classes, as in "div.card". Attributes that start with "on" are listeners. */
function make(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const isSvg = SVG_TAGS.has(name) || name === "svg:a";
  const element = isSvg
    ? document.createElementNS("http://www.w3.org/2000/svg", name.replace("svg:", ""))
    : document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(key, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  const kept = children.flat(Infinity).filter(Boolean);
  element.replaceChildren(...(kept.some(runsRightToLeft) ? isolated(element, kept) : kept));
  return element;
}

const runsRightToLeft = (child) => typeof child === "string" && RIGHT_TO_LEFT.test(child);

/** Left alone, Hebrew or Arabic words would turn round the path or the figures between them. */
function isolated(parent, children) {
  if (parent.matches("bdi, tspan, title")) return children;
  const tag = parent.matches("text") ? "tspan" : "bdi";
  return children.flatMap((child) =>
    runsRightToLeft(child)
      ? child.split(RIGHT_TO_LEFT).map((part, at) => (at % 2 ? make(tag, {}, part) : part))
      : child,
  );
}

const byId = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const note = (...children) => make("p.note", {}, children);
const badge = (level, text = level) => make(`b.${level}`, {}, text);

/** To order errors by. One that is NaN or could not be measured counts as infinite. */
const magnitude = (error) => (typeof error === "number" ? error : Infinity);
const byMagnitude = (a, b) => (magnitude(a) > magnitude(b) ? -1 : magnitude(a) < magnitude(b) ? 1 : 0);

function figure(value) {
  if (typeof value !== "number") return value ?? "n/a";
  if (!Number.isFinite(value)) return "inf";
  const isExtreme = value && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e6);
  return isExtreme ? Number(value.toPrecision(3)).toExponential() : String(Number(value.toPrecision(3)));
}

const percent = (share) => (share === null ? "\u2013" : `${Math.round(share * 100) || 0}%`);

/** A path breaks after its separators, but not before the number of a layer. */
const piecesOf = (path) => path.split(/(?<=[/ ]|[._](?=\D))/);
const breakable = (path) => piecesOf(path).flatMap((piece, at) => [at > 0 && make("wbr"), piece]);

function facts(pairs) {
  return make(
    "dl.summary",
    {},
    pairs
      .filter(([, value]) => value)
      .map(([label, value]) => [make("dt", {}, label), make("dd", {}, value)]),
  );
}

function meter(share, isOffScale = false) {
  const bar = make(`span.${isOffScale ? "off-scale" : ""}`);
  bar.style.width = `${Math.min(Math.max(share, 0), 1) * 100}%`;
  return make("span.meter", {}, bar);
}

function table(tag, columns, rows) {
  const head = make(
    "thead",
    {},
    make(
      "tr",
      {},
      columns.map((name) => make("th", { scope: "col" }, name)),
    ),
  );
  const cell = (content) => (content?.tagName === "TD" ? content : make("td", {}, content));
  return make(
    tag,
    {},
    head,
    make(
      "tbody",
      {},
      rows.map((row) => make("tr", {}, row.map(cell))),
    ),
  );
}

/** Fills `list` with the first `step` items, or as far as `reach`, and gives the button for more. */
function paged(list, items, draw, { step, noun, reach = 0 }) {
  let shown = 0;
  const button = make("button.more", { type: "button" });
  function extend(end) {
    const added = items.slice(shown, end).map(draw);
    list.append(...added);
    shown += added.length;
    button.textContent = `Show more (${counted(items.length - shown, noun)} to go)`;
    button.hidden = shown === items.length;
    return added;
  }
  button.addEventListener("click", () => {
    const [first] = extend(shown * 2);
    (first.querySelector("a, button") ?? first).focus();
  });
  extend(Math.max(step, reach + 1));
  return button;
}

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** At most `most` runs of consecutive items, of about one length. */
function stretches(items, most) {
  const step = Math.ceil(items.length / most);
  return Array.from({ length: Math.ceil(items.length / step) || 0 }, (_, at) =>
    items.slice(at * step, (at + 1) * step),
  );
}

const largest = (items, sizeOf) =>
  items.reduce((best, item) => (sizeOf(item) > sizeOf(best) ? item : best), items[0]);

/** Makes the links in `group` one stop for Tab, with the arrow keys leading from one to the next. */
function roving(group) {
  const links = [...group.querySelectorAll("a")];
  const settle = (stop) => links.forEach((each) => each.setAttribute("tabindex", each === stop ? 0 : -1));
  settle(links[0]);
  for (const each of links) each.addEventListener("focus", () => settle(each));
  group.addEventListener("keydown", (event) => {
    const at = links.indexOf(event.target);
    const next = links[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: links.length - 1 }[event.key]];
    if (next && !event.altKey) {
      event.preventDefault();
      next.focus();
    }
  });
  return group;
}
