// The relative error of the weights as bars: by module, and weight by weight inside a chosen module.

function weightsSection() {
  const model = currentModel();
  const modules = chosenModules();
  const byModule =
    modules || (model.weights.length && model.weightModules.length < 2) ? [] : model.weightModules;
  return [
    barChart("Weight change by module", byModule.map(moduleBar), "module"),
    barChart("Weights by relative error", weightBars(model, modules), "weight"),
  ];
}

function barChart(title, bars, noun) {
  const ranked = bars.sort((a, b) => byMagnitude(a.error, b.error));
  if (!ranked.length) return null;
  const scale = largestFinite(ranked.map((bar) => magnitude(bar.error))) || 1;
  const row = ({ name, remark, error }) =>
    make(
      "li",
      {},
      make("div", {}, name(), " ", make("small", {}, remark)),
      make("span.figure", {}, figure(error)),
      meter(magnitude(error) / scale, magnitude(error) === Infinity),
    );
  const list = make("ol.card.bars");
  const reach = ranked.slice(0, 500).findIndex((bar) => bar.node && bar.node === currentNode());
  return make("div", {}, make("h2", {}, title), list, paged(list, ranked, row, { step: 16, noun, reach }));
}

function weightBars(model, modules) {
  return model.weights
    .filter(({ node }) => !modules || modules.has(node.module))
    .map(({ node, module, relative_error: error }) => ({
      node,
      error,
      name: () => nodeLink(node),
      remark: !node.name.includes(module) && module,
    }));
}

/** It leads to the module's worst weight, and to the module itself where the map has one of that name. */
function moduleBar({ module: path, changed, tensors, relative_error: error }) {
  function name() {
    const model = currentModel();
    const worst = model.weights.find(({ module }) => `${module || "(model)"}.`.startsWith(`${path}.`));
    const isInMap = model.nodes.length && treeOf(model).byPath.has(path);
    const change = { ...(worst && toNode(worst.node)), ...(isInMap && { module: path, at: "weights" }) };
    return link("a.name", worst ? change : { q: path, at: "findings" }, {}, breakable(path));
  }
  return { error, name, remark: `${number(changed)} of ${counted(tensors, "tensor")}` };
}
