// The model as a tree of its modules in running order. Repeated blocks share a row, with a cell for each.

const [MOST_CELLS, MOST_LABELLED, ROWS_AT_FIRST] = [48, 12, 22];
const REPEATED = /([._])\d+$/;

/** Each gives a node's own value. A module has the largest value in it, or else their mean. */
const MEASURES = {
  own: {
    title: "Own error",
    says: "The largest error that a change in it makes when given the old model's values.",
    has: (model) => model.changes.length,
    of: (node) =>
      [...(node.changes?.values() ?? [])].reduce(
        (most, change) => (change.nodes[0] === node ? Math.max(most, magnitude(change.own_error)) : most),
        0,
      ),
  },
  graph: {
    title: "Graph change",
    says: "The share of its nodes that were added, removed or changed.",
    isShare: true,
    has: (model) => model.nodes.some(MEASURES.graph.of),
    of: (node) => Number(node.status !== "same" && node.isNode),
  },
  weights: {
    title: "Weight error",
    says: "The largest relative error of a weight in it.",
    has: (model) => model.weights.length,
    of: (node) => (node.weights ? magnitude(node.weights[0].relative_error) : 0),
  },
  values: {
    title: "Value error",
    says: "The largest relative error of a value computed in it, inherited or its own.",
    has: (model) => model.errors.some((error) => error.node && error.relative),
    of: (node) => Math.max(0, ...(node.errors ?? []).map((error) => magnitude(error.relative))),
  },
};

class ModuleTree {
  constructor(model) {
    this.model = model;
    this.rows = new Map();
    this.root = this.#row("", "", model.modules.slice(0, 1), null);
    this.byPath = new Map(model.modules.map((module) => [module.path, module]));
    this.measures = Object.keys(MEASURES).filter((name) => MEASURES[name].has(model));
    this.values = {};
  }

  #row(key, name, modules, parent) {
    const row = { key, name, modules, parent, depth: parent ? parent.depth + 1 : -1 };
    for (const module of modules) module.row = row;
    this.rows.set(key, row);
    placeCells(modules);
    const kinds = groupedBy(
      modules.flatMap((module) => module.children),
      (child) => child.name.replace(REPEATED, "$1*"),
    );
    row.children = [...kinds].map(([kind, members]) => {
      const label = members.every((member) => member.name === members[0].name) ? members[0].name : kind;
      return this.#row(
        members.length > 1 ? [key, label].filter(Boolean).join(".") : members[0].path,
        label,
        members,
        row,
      );
    });
    return row;
  }

  /** A path names one module, and one with "*" all those of its row. */
  modulesAt(path) {
    return this.byPath.has(path) ? [this.byPath.get(path)] : (this.rows.get(path)?.modules ?? []);
  }

  valuesOf(name) {
    const { of, isShare } = MEASURES[name];
    if (!isShare) return (this.values[name] ??= this.#rolledUp(of, Math.max));
    const sum = (valueOf) => this.#rolledUp(valueOf, (a, b) => a + b);
    this.sizes ??= sum((node) => Number(node.isNode));
    return (this.values[name] ??= sum(of).map((count, id) => count && count / this.sizes[id]));
  }

  #rolledUp(valueOf, combine) {
    const values = new Float64Array(this.model.modules.length);
    const add = ({ id }, value) => (values[id] = combine(values[id], value));
    for (const node of this.model.nodes) add(node.module, valueOf(node));
    for (const module of this.model.modules.slice(1).reverse()) add(module.parent, values[module.id]);
    return values;
  }

  /** The worst rows open first, as long as the map fits a screen. */
  openTheWorst(values) {
    const worst = (row) => values[largest(row.modules, (module) => values[module.id]).id];
    let [count, closed] = [0, [this.root]];
    while (closed.length) {
      const row = largest(closed, worst);
      row.isOpen = row === this.root || (worst(row) > 0 && count + row.children.length <= ROWS_AT_FIRST);
      if (row.isOpen) count += row.children.length;
      closed = [
        ...closed.filter((other) => other !== row),
        ...(row.isOpen ? row.children.slice(0, 100) : []),
      ];
    }
  }
}

/** A module's cell lies under that of its parent, so that a column is one block. `left` and `width` are shares. */
function placeCells(modules) {
  for (const [parent, siblings] of groupedBy(modules, (module) => module.parent)) {
    const width = (parent?.width ?? 1) / siblings.length;
    siblings.forEach((module, at) =>
      Object.assign(module, { width, left: (parent?.left ?? 0) + at * width }),
    );
  }
}

const treeOf = (model) => (model.tree ??= new ModuleTree(model));

/** The chosen modules and all inside them, or null if none is chosen. */
function chosenModules() {
  if (!state.module) return null;
  const modules = new Set(treeOf(currentModel()).modulesAt(state.module));
  for (const module of modules) for (const child of module.children) modules.add(child);
  return modules.size ? modules : null;
}

/** From 0 to 5, and 0 only for no change at all. */
const heatOf = (value, most) =>
  `heat-${value > 0 ? Math.min(Math.ceil((5 * value) / (most || value)), 5) || 5 : 0}`;
const largestFinite = (values) =>
  values.reduce((most, value) => (value > most && value < Infinity ? value : most), 0);

function rewritingNote({ rewritten }) {
  const text = `The models are shown at one opset, for which ${counted(rewritten, "node")} had to be rewritten.`;
  return rewritten > 0 && note(text);
}

function mapSection() {
  const model = currentModel();
  if (!model.nodes.length) return null;
  const tree = treeOf(model);
  const name = tree.measures.includes(state.colour) ? state.colour : (tree.measures[0] ?? "graph");
  const values = tree.valuesOf(name);
  if (!tree.root.isOpen) tree.openTheWorst(values);
  const chosen = state.module ? tree.modulesAt(state.module) : [];
  if (tree.revealed !== state.module)
    for (let row = chosen[0]?.row.parent; row; row = row.parent) row.isOpen = true;
  tree.revealed = state.module;

  const format = MEASURES[name].isShare
    ? (share) => `${figure(Number((share * 100).toPrecision(2)))}%`
    : figure;
  const view = { values, format, chosen: new Set(chosen), scale: largestFinite(values) };
  const choices = tree.measures.map((each) =>
    link("a.button", { colour: each }, { "aria-current": each === name }, MEASURES[each].title),
  );
  return [
    make(
      "div.heading",
      {},
      make("h2", {}, "Map", model.file && make("small", {}, ` ${model.file}`)),
      make("span.choices", { role: "group", "aria-label": "Colour by" }, choices),
    ),
    make(
      "p.legend",
      {},
      tree.root.children.length > 0 &&
        make(
          "span.ramp",
          {},
          [0, 1, 2, 3, 4, 5].map((heat) => make(`i.heat-${heat}`)),
        ),
      MEASURES[name].says,
    ),
    rewritingNote(model),
    make(
      "div.card",
      {},
      rowList(tree.root, view),
      nodeList(chosen.length ? chosen : tree.root.modules, MEASURES[name], tree.root),
    ),
  ];
}

function rowList(parent, view) {
  const list = make("ul.tree");
  const reach = parent.children.findIndex(
    (row) => row.isOpen || row.modules.some((module) => view.chosen.has(module)),
  );
  return (
    parent.children.length > 0 && [
      list,
      paged(list, parent.children, (row) => rowElement(row, view), { step: 40, noun: "module", reach }),
    ]
  );
}

function rowElement(row, view) {
  const { values, chosen } = view;
  const choose = (path) => ({ module: state.module === path ? "" : path, finding: "" });
  // Where a cell would be too narrow for that, the row is shared out evenly.
  const isInColumns = row.modules.every((module) => module.width * MOST_CELLS > 0.99);
  function cellElement(modules, at, all) {
    const module = largest(modules, ({ id }) =>
      chosen.size === 1 && chosen.has(currentModel().modules[id]) ? Infinity : values[id],
    );
    const value = values[module.id];
    const says = `${module.path}: ${view.format(value)}${modules.length > 1 ? `, one of ${modules.length} here` : ""}`;
    const attributes = {
      title: says,
      "aria-label": says,
      "aria-current": chosen.size === 1 && chosen.has(module),
      "data-key": `cell ${module.path}`,
    };
    const text = row.modules.length <= MOST_LABELLED && value > 0 && make("span", {}, view.format(value));
    const cell = link(`a.${heatOf(value, view.scale)}`, choose(module.path), attributes, text);
    cell.style.left = `${100 * (isInColumns ? module.left : at / all.length)}%`;
    cell.style.width = `calc(${100 * (isInColumns ? module.width : 1 / all.length)}% - 1px)`;
    return cell;
  }
  const inner = make("div", {}, row.isOpen && rowList(row, view));
  function onclick({ currentTarget }) {
    row.isOpen = !row.isOpen;
    currentTarget.setAttribute("aria-expanded", row.isOpen);
    fill(inner, row.isOpen && rowList(row, view));
  }
  const toggle = row.children.length
    ? make("button.toggle", {
        type: "button",
        "aria-expanded": String(Boolean(row.isOpen)),
        "aria-label": `Inside ${row.key}`,
        onclick,
      })
    : make("span.toggle");
  const repeats = row.name.endsWith("*") && new Set(row.modules.map((module) => module.name)).size;
  const name = link(
    "a.name",
    choose(row.key),
    { "aria-current": state.module === row.key, "data-key": `row ${row.key}` },
    breakable(row.name),
  );
  const label = make(
    "span.label",
    {},
    toggle,
    name,
    repeats && make("small", {}, `\u00d7${number(repeats)}`),
  );
  label.style.setProperty("--depth", row.depth);
  const cells = roving(make("span.cells", {}, stretches(row.modules, MOST_CELLS).map(cellElement)));
  return make("li", {}, make("div.row", {}, label, cells), inner);
}

/** The nodes of the chosen modules, or of a model that has no modules. Those that changed come first. */
function nodeList(modules, measure, root) {
  const inside = modules === root.modules ? modules : [...chosenModules()];
  const isListed = (node) =>
    node.isStored ? node.status === "changed" : node.isNode || (node.status !== "same" && !node.isBody);
  const nodes = inside.flatMap((module) => module.nodes).filter(isListed);
  const sizeOf = (node) => measure.of(node) || (node.status === "same" ? -1 : 0);
  const isOutside = modules === root.modules && root.children.length > 0;
  const listed = isOutside ? nodes.filter((node) => node.status !== "same") : nodes;
  if (!listed.length) return null;
  listed.sort((a, b) => (listed.length > 24 && byMagnitude(sizeOf(a), sizeOf(b))) || a.id - b.id);
  const chip = (node) => {
    const value = !measure.isShare && measure.of(node);
    const text = [
      MARKS[node.status],
      node.isNode ? node.label : node.name,
      value > 0 && make("small", {}, ` ${figure(value)}`),
    ];
    return link(`a.key.${node.status}`, toNode(node), { "data-node": node.id, title: node.name }, text);
  };
  const chips = make("div.chips");
  const title = isOutside ? "Changed outside any module" : state.module ? `In ${state.module}` : "Nodes";
  return make(
    "div.members",
    {},
    make("h3", {}, title),
    chips,
    paged(chips, listed, chip, { step: 24, noun: "node" }),
  );
}
