// Opsets and runtimes in a row, each marked with whether the model works there. Choosing one says why.

const currentStrips = () => (Object.hasOwn(report.strips, state.file) ? report.strips[state.file] : []);
const cellName = (strip, cell) => `${strip.title} ${cell.label}`;
const cellClasses = (cell) => `cell.${cell.state}.${cell.is_own ? "own" : ""}`;

function chosenCell() {
  return currentStrips().flatMap((strip) =>
    strip.cells.filter((cell) => cellName(strip, cell) === state.cell),
  )[0];
}

function stripsSection() {
  if (!currentStrips().length) return null;
  return [make("h2", {}, "Where it works"), make("div.card.padded", {}, currentStrips().map(stripElement))];
}

function stripElement(strip) {
  const chosen = chosenCell();
  function cellElement(cell) {
    const name = cellName(strip, cell);
    const says = `${name}: ${cell.says}`;
    const attributes = { title: says, "aria-label": says, "aria-current": cell === chosen, "data-key": name };
    return link(`a.${cellClasses(cell)}`, { cell: cell === chosen ? "" : name }, attributes, cell.label);
  }
  const kinds = [...groupedBy(strip.cells, (cell) => cell.says).values()];
  const legend = kinds.map(([cell]) => make("span", {}, make(`i.${cellClasses(cell)}`), cell.says));
  // Until one is chosen, the newest that does not work is explained.
  const asked = strip.cells.filter((cell) => cell.is_asked && cell.causes.length);
  const explained = strip.cells.includes(chosen)
    ? [chosen]
    : asked.length
      ? asked
      : strip.cells.filter((cell) => cell.causes.length).slice(-1);
  return make(
    "div.strip",
    {},
    make("h3", {}, strip.title),
    roving(make("div.cells", {}, strip.cells.map(cellElement))),
    make("p.legend", {}, legend),
    explained.map(causesElement),
  );
}

function causesElement({ label, says, causes }) {
  const list = make("ul");
  const item = ({ where, cause, remedy }) =>
    make(
      "li",
      {},
      sentence(cause),
      " ",
      where && !cause.includes(where) && make("code.place", {}, breakable(where)),
      remedy && note(`Remedy: ${remedy}`),
    );
  return make(
    "div.causes",
    {},
    make("b", {}, `${label}: ${says}`),
    list,
    paged(list, causes, item, { step: 6, noun: "cause" }),
  );
}
