// The report's data, with references in the place of numbers. diff/model_map/records.py has the format of a map.

async function unpacked(id) {
  const { type, textContent: text } = byId(id);
  if (type === "application/json") return JSON.parse(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

const [OLD, NEW] = [0, 1];
const SIDES = [OLD, NEW];
const inEither = (list) => [...new Set(SIDES.flatMap(list))];

/** A node, a constant or a graph's input or output, of either model or of both. */
class GraphNode {
  constructor(model, id, [status, module, old, now]) {
    this.model = model;
    this.id = id;
    this.status = status;
    this.module = model.modules[module];
    this.rows = [old, now === true ? old : now];
    this.findings = this.weights = this.errors = this.changes = null;
  }

  get form() {
    return this.model.forms[(this.rows[OLD] ?? this.rows[NEW])[1]];
  }

  get name() {
    return (this.rows[OLD] ?? this.rows[NEW])[0] || this.form.operator;
  }

  get label() {
    return [...new Set(this.rows.filter(Boolean).map((row) => this.model.forms[row[1]].operator))].join(
      " \u2192 ",
    );
  }

  get isNode() {
    return this.form.kind === "node";
  }

  get isStored() {
    return this.form.kind === "weight" || this.form.kind === "constant";
  }

  get isBody() {
    return this.form.kind === "subgraph" || this.form.kind === "function";
  }

  /** As one of the models has it, or null. */
  side(side) {
    const row = this.rows[side];
    return row && { name: row[0], ...this.model.forms[row[1]], values: row[3] };
  }

  /** What it reads in one model, by position. An omitted input is null. */
  inputs(side) {
    const flat = this.rows[side]?.[2] ?? [];
    const inputs = [];
    for (let at = 0; at < flat.length; at += 2) {
      inputs.push(flat[at] ? { node: this.model.nodes[this.id - flat[at]], port: flat[at + 1] } : null);
    }
    return inputs;
  }

  producers(side) {
    const flat = this.rows[side]?.[2] ?? [];
    const nodes = [];
    for (let at = 0; at < flat.length; at += 2) {
      const node = flat[at] && this.model.nodes[this.id - flat[at]];
      // A body is tied to its own entry, which gives it no value.
      if (node && (flat[at + 1] >= 0 || node.form.kind !== "entry")) nodes.push(node);
    }
    return nodes;
  }

  consumers(side) {
    return this.model.consumers[side][this.id] ?? [];
  }
}

/** One compared pair of models. Without a map it has only its charts. */
class Model {
  #consumers;

  constructor(file, { map, summary, culprits, changes, errors, modules, regions }) {
    Object.assign(this, {
      file,
      summary,
      regions,
      weightModules: modules,
      forms: map?.forms,
      rewritten: map?.rewritten,
    });
    this.modules = [];
    for (const [parent, name] of map?.modules ?? []) this.#addModule(this.modules[parent], name);
    this.nodes = (map?.nodes ?? []).map((row, id) => new GraphNode(this, id, row));
    for (const node of this.nodes) node.module.nodes.push(node);

    const change = (record) => ({ ...record, nodes: this.nodesAt(record.nodes) });
    this.culprits = culprits.map(change);
    this.changes = [...changes.map(change), ...this.culprits];
    // A node in a function has one for each call.
    for (const each of this.changes)
      for (const node of each.nodes) (node.changes ??= new Map()).set(each.where, each);

    this.weights = (map?.weights ?? []).map((record) => ({ ...record, node: this.nodes[record.node] }));
    for (const weight of this.weights) (weight.node.weights ??= []).push(weight);

    this.errors = errors.map(([place, relative, maxAbs]) => {
      const node = typeof place === "number" ? this.nodes[place] : null;
      const error = { node, place, relative, maxAbs };
      if (node) (node.errors ??= []).push(error);
      return error;
    });
  }

  #addModule(parent, name) {
    const isRun = /^nodes \d+-\d+$/.test(name);
    const path = parent?.path && !isRun ? `${parent.path}.${name}` : name;
    const module = { id: this.modules.length, parent, name, path, children: [], nodes: [] };
    parent?.children.push(module);
    this.modules.push(module);
  }

  nodesAt(ids = []) {
    return ids.map((id) => this.nodes[id]).filter(Boolean);
  }

  /** For each side and node, the nodes that read it. */
  get consumers() {
    return (this.#consumers ??= SIDES.map((side) => {
      const lists = new Array(this.nodes.length);
      for (const node of this.nodes) {
        for (const { id } of node.producers(side)) {
          if (!lists[id]) lists[id] = [node];
          else if (lists[id].at(-1) !== node) lists[id].push(node);
        }
      }
      return lists;
    }));
  }
}

const [report, modelRecords] = await Promise.all([unpacked("data-report"), unpacked("data-models")]);
const models = new Map(Object.entries(modelRecords).map(([file, record]) => [file, new Model(file, record)]));
const findings = [];
for (const entry of report.entries) {
  for (const found of entry.findings) {
    const model = found.nodes ? models.get(found.file ?? "") : null;
    Object.assign(found, { id: findings.length, entry, model, nodes: model?.nodesAt(found.nodes) ?? [] });
    for (const node of found.nodes) {
      (node.findings ??= []).push(found);
      if (entry.area === "interface" && node.status === "same") node.status = "changed";
    }
    findings.push(found);
  }
}

const LEVELS = ["breaking", "warning", "info", "cosmetic"];
/** The place in `LEVELS` of the most severe of some findings. */
const worstOf = (some) =>
  some.reduce((least, found) => Math.min(least, LEVELS.indexOf(found.entry.level)), LEVELS.length);

const numbered = (items, text) => (/^\d+$/.test(text) ? items[Number(text)] : undefined);
/** Where only one model of a folder or the gate has changed, it is open from the start. */
const firstModel = models.size === 2 ? [...models.values()].find((model) => model.file) : models.get("");
const currentModel = () => (state.file ? (models.get(state.file) ?? models.get("")) : firstModel);
const currentFinding = () => numbered(findings, state.finding);
const currentNode = () => numbered(currentModel().nodes, state.node);
