// All about one node, the old beside the new, with links to wherever else the page shows it.

/** Where there is room the panel always shows something: at first the main culprit, or the first change. */
function panelNode() {
  const model = currentModel();
  const chosen = currentNode() ?? (currentFinding()?.model === model ? currentFinding().nodes[0] : null);
  if (chosen) return chosen;
  const modules = chosenModules();
  const isInside = (node) => node?.model === model && (!modules || modules.has(node.module));
  const leads = (each) => each.entry?.level !== "cosmetic" && isInside(each.nodes[0]);
  const first = model.culprits.find(leads) ?? findings.find(leads);
  return first?.nodes[0] ?? model.nodes.find((node) => node.isNode && isInside(node));
}

function panelContent() {
  const node = panelNode();
  if (!node) return null;
  const own = node.findings ?? [];
  const edits = own.filter((each) => isEdit(each.entry));
  const found = edits.includes(currentFinding()) ? currentFinding() : edits[0];
  const members = found
    ? found.entry.findings.filter((each) => each.model === node.model && each.nodes.length)
    : [];
  const isOnlyItsWeight = node.status === "same" && changedWeightsOf(node).length > 0;
  const [status, word] = isOnlyItsWeight
    ? ["changed", "weight changed"]
    : [node.status, node.status.replace("same", "unchanged")];
  const inModule =
    node.module.path &&
    link("a.name", { module: node.module.path, at: "module" }, {}, breakable(node.module.path));
  return [
    make(
      "div.heading",
      {},
      make("h2", {}, node.label, " ", make(`b.key.${status}`, {}, MARKS[status], word)),
      link("a.button.close", { node: "" }, { "aria-label": "Close" }, "\u00d7"),
    ),
    make("p", {}, make("code.title", {}, breakable(node.name))),
    facts([
      ["Module", inModule],
      changedInside(node),
      ...measuredFacts(node),
      ...own.slice(0, 20).map(findingFact),
    ]),
    members.length > 1 &&
      make(
        "div.heading.instances",
        {},
        make("span", {}, headingOf(found.entry, members.length)),
        stepper(members, found, toFinding),
      ),
    drawing(surroundings(found ? [node, ...found.nodes] : [node]), `Around ${node.name}`),
    comparison(node),
    rewritingNote(node.model),
  ];
}

/** What changed in the subgraphs or the function that a node runs. */
function changedInside(node) {
  const bodies = [node, ...producersOf(node)].filter((each) => each.isBody && each.status === "changed");
  const starts = bodies.flatMap((body) => body.rows.map(([name]) => `${name} > `));
  const isInside = (each) =>
    each.status !== "same" && !each.isBody && starts.some((start) => each.name.startsWith(start));
  const inside = starts.length ? node.model.nodes.filter(isInside) : [];
  return ["Changed inside", inside.length > 0 && nodeLinks(inside)];
}

function nodeLinks(nodes) {
  return [
    nodes.slice(0, 12).map((node) => make("div", {}, nodeLink(node))),
    nodes.length > 12 && `and ${number(nodes.length - 12)} more`,
  ];
}

function findingFact(found) {
  const change = {
    finding: found.id,
    node: panelNode().id,
    q: "",
    hide: "",
    at: "finding",
    ...(!scopeTest()(found) && { module: "" }),
  };
  return [
    badge(found.entry.level),
    link("a", change, { "data-finding": found.id }, said(found, found.message ?? found.rule)),
  ];
}

function ownErrorFact({ where, own_error: error, effect }, _, all) {
  const does = effect < 0 ? `adds ${percent(-effect)} to` : `takes away ${percent(effect)} of`;
  const place = all.length > 1 && [" at ", make("code", {}, breakable(where))];
  return ["Own error", [figure(error), place, effect !== null && `, and undoing it ${does} the output error`]];
}

function measuredFacts(node) {
  const changes = [...(node.changes?.values() ?? [])].sort((a, b) => byMagnitude(a.own_error, b.own_error));
  const outside = chosenModules()?.has(node.module) === false && { module: "" };
  const stored = node.isStored ? [node] : inEither((side) => node.producers(side));
  const weightFact = (weight) => [
    "Weight",
    link(
      "a",
      { ...toNode(weight.node), module: weight.node.module.path, at: "bar" },
      {},
      !node.isStored && [make("code", {}, breakable(weight.node.name)), ": "],
      figuresOf({ relative: weight.relative_error, maxAbs: weight.max_abs }),
      weight.cosine && `, cosine ${weight.cosine}`,
    ),
  ];
  return [
    ...changes.slice(0, 8).map(ownErrorFact),
    ["", changes.length > 8 && `and ${number(changes.length - 8)} smaller ones`],
    ...(node.errors ?? [])
      .slice(0, 8)
      .map((error) => ["Output", link("a", { node: node.id, ...outside, at: "dot" }, {}, figuresOf(error))]),
    ...stored
      .flatMap((each) => each.weights ?? [])
      .slice(0, 20)
      .map(weightFact),
  ];
}

/** The node that stands for it in each model: itself, or else the one that replaced it or that it replaced. */
function counterparts(node) {
  const change = node.findings?.find((found) => found.entry.area === "graph")?.nodes ?? [];
  const weightOf = (other, side) => Number(other.producers(side).some((each) => each.form.kind === "weight"));
  return SIDES.map((side) =>
    node.rows[side]
      ? node
      : largest(
          change.filter((other) => other.rows[side]),
          (other) => weightOf(other, side),
        ),
  );
}

function comparison(node) {
  const sides = counterparts(node)
    .map((each, side) => each && { node: each, side, ...each.side(side) })
    .filter(Boolean);
  const rows = [];
  function add(label, cellOf, mayDiffer = true) {
    const cells = sides.map((each) => make("td", {}, cellOf(each)));
    if (!cells.some((cell) => cell.textContent)) return;
    if (mayDiffer && cells.length > 1 && cells[0].textContent !== cells[1].textContent)
      for (const cell of cells) cell.classList.add("differs");
    rows.push([label, ...cells]);
  }
  const positions = (count) => [...Array(Math.min(Math.max(...sides.map(count)), 100)).keys()];
  add("name", (each) => (each.node === node ? breakable(each.name) : nodeLink(each.node)));
  add("operator", (each) => !node.isStored && [each.domain && `${each.domain}.`, each.operator]);
  for (const name of new Set(sides.flatMap((each) => Object.keys(each.attributes)))) {
    const has = (each) => Object.hasOwn(each.attributes, name);
    const isDefault = sides.every((each) => !has(each) || each.defaults.includes(name));
    add(name, (each) => has(each) && each.attributes[name], !isDefault || sides.every(has));
  }
  const inputsOf = (each) => each.node.inputs(each.side).filter((input) => !input || input.port >= 0);
  for (const at of positions((each) => inputsOf(each).length))
    add(`input ${at}`, (each) => inputCell(inputsOf(each)[at], each, at));
  for (const at of positions((each) => each.types.length)) {
    add(node.isStored ? "value" : node.form.kind === "output" ? "declared" : `output ${at}`, (each) => [
      breakable(each.values[at] ?? ""),
      typeElement(each.types[at]),
    ]);
  }
  add("read by", (each) => nodeLinks(each.node.consumers(each.side)));
  return table("table.values.sides", ["", ...sides.map((each) => ["old", "new"][each.side])], rows);
}

const typeElement = (type) => type && make("div.type", {}, type);

function inputCell(input, reader, at) {
  if (!input) return null;
  const source = input.node.side(reader.side);
  const formal = reader.inputs[at] && make("small", {}, `${reader.inputs[at]}: `);
  return [
    formal,
    nodeLink(input.node, breakable(source.values[input.port] || source.name || source.operator)),
    typeElement(source.types[input.port]),
  ];
}
