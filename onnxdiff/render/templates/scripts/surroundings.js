// What to draw around some nodes: their neighbours in both models, and a count of all that is left out.
// The result has the form of an item of `data.regions`.

const MOST_IN_FOCUS = 40;
const MOST_NEIGHBOURS = 5;
const MOST_AROUND = 40;

const producersOf = (node) => inEither((side) => node.producers(side)).filter((each) => !each.isStored);
const changedWeightsOf = (node) =>
  inEither((side) => node.producers(side)).filter((each) => each.isStored && each.status === "changed");
const consumersOf = (node) => inEither((side) => node.consumers(side));

function surroundings(subjects) {
  const readers = subjects
    .filter((node) => node.isStored)
    .flatMap((node) => consumersOf(node).slice(0, MOST_NEIGHBOURS));
  const whole = [...new Set([...subjects, ...readers])];
  const focus = whole.slice(0, MOST_IN_FOCUS);
  const drawn = new Set(focus);
  for (const node of focus) {
    for (const list of [producersOf(node), consumersOf(node)]) {
      for (const each of list.slice(0, MOST_NEIGHBOURS))
        if (drawn.size < focus.length + MOST_AROUND) drawn.add(each);
    }
  }
  for (const weight of focus.flatMap(changedWeightsOf).slice(0, MOST_NEIGHBOURS)) drawn.add(weight);

  const before = beyond(focus, drawn, "before", (node, side) => node.producers(side));
  const after = beyond(focus, drawn, "after", (node, side) => node.consumers(side));
  const boxes = [...drawn]
    .sort((a, b) => a.id - b.id)
    .map((node) => {
      const isUntold = (fold) => (each) => !drawn.has(each) && (focus.includes(node) || !fold.has(each));
      const others = [
        [producersOf(node).filter(isUntold(before)).length, "producer"],
        [consumersOf(node).filter(isUntold(after)).length, "consumer"],
        [changedWeightsOf(node).filter((each) => !drawn.has(each)).length, "changed weight"],
      ];
      const notes = others
        .filter(([count]) => count)
        .map(([count, noun]) => `${counted(count, noun)} not drawn`);
      return { id: node.id, node, label: node.label, detail: node.name, status: node.status, notes };
    });
  const folds = [before, after].filter((fold) => fold.box);
  return {
    nodes: [...folds.map((fold) => fold.box), ...boxes],
    edges: [...edgesAmong(drawn), ...folds.flatMap((fold) => fold.edges)],
    leftOut: whole.filter((node) => !drawn.has(node)).length,
  };
}

function edgesAmong(drawn) {
  return [...drawn].flatMap((node) => {
    const [old, now] = SIDES.map((side) => new Set(node.producers(side).filter((each) => drawn.has(each))));
    const statusOf = (source) => (!old.has(source) ? "added" : now.has(source) ? "same" : "removed");
    return [...new Set([...old, ...now])].map((source) => ({
      from: source.id,
      to: node.id,
      status: statusOf(source),
    }));
  });
}

/** All that `step` leads to from the focus, in each model apart, as one box. */
function beyond(focus, drawn, id, step) {
  const walks = SIDES.filter((side) => focus.some((node) => node.rows[side])).map((side) =>
    walk(focus, side, step),
  );
  const counts = [
    ...new Set(walks.map(({ found }) => found.filter((node) => node.isNode && !drawn.has(node)).length)),
  ];
  if (!counts.some(Boolean)) return { has: () => false };
  // The inputs and outputs of a graph are not counted, so the box does not stand for them.
  const isFolded = (node) => !drawn.has(node) && (node.isNode || node.isBody);
  const touches = (node) => walks.some(({ side, seen }) => seen[node.id] && step(node, side).some(isFolded));
  const label = `${counts.length > 1 ? `${number(counts[0])} \u2192 ` : ""}${counted(counts.at(-1), "node")} ${id}`;
  const edge = (node) => (id === "before" ? { from: id, to: node.id } : { from: node.id, to: id });
  return {
    has: (node) => isFolded(node) && walks.some(({ seen }) => seen[node.id]),
    box: { id, label, status: "folded" },
    edges: [...drawn].filter(touches).map((node) => ({ ...edge(node), status: "folded" })),
  };
}

function walk(starts, side, step) {
  const found = starts.filter((node) => node.rows[side]);
  const seen = new Uint8Array(starts[0].model.nodes.length);
  for (const node of found) seen[node.id] = 1;
  for (const node of found) {
    for (const next of step(node, side)) {
      if (!seen[next.id]) found.push(next);
      seen[next.id] = 1;
    }
  }
  return { side, found, seen };
}
