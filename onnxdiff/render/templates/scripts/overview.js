// The top of the page: the models of a folder or the gate, and the culprits.

const findingsByFile = groupedBy(report.listing.length ? findings : [], (found) => found.file);

function tally(some) {
  const byLevel = groupedBy(some, (found) => found.entry.level);
  return LEVELS.filter((level) => byLevel.has(level)).map((level) => [
    badge(level, `${level} ${number(byLevel.get(level).length)}`),
    " ",
  ]);
}

function listingSection() {
  if (!report.listing.length) return null;
  const own = (model) => findingsByFile.get(model.file) ?? [];
  const open = (file) => ({ ...NOTHING, file, at: "listing" });
  const chosen = report.listing.find((model) => model.file === state.file);
  if (chosen) {
    return [
      make("h2", {}, link("a", open(""), {}, "Models"), " / ", breakable(chosen.file)),
      make(
        "div.card.padded",
        {},
        make("p", {}, sentence(chosen.result), " ", tally(own(chosen))),
        facts(Object.entries(currentModel().summary)),
      ),
    ];
  }
  const row = (model) =>
    make(
      "li",
      {},
      link("a.name", open(model.file), {}, breakable(model.file)),
      make("span", {}, tally(own(model))),
      make("div", {}, sentence(model.result)),
    );
  const list = make("ul.card.models");
  const ranked = [...report.listing].sort((a, b) => worstOf(own(a)) - worstOf(own(b)));
  return [
    make("h2", {}, "Models ", make("output", {}, number(ranked.length))),
    list,
    paged(list, ranked, row, { step: 20, noun: "model" }),
  ];
}

function culpritsSection() {
  const { culprits } = currentModel();
  if (!culprits.length) return null;
  const row = ({ where, change, effect, own_error: ownError, nodes: [node] }) =>
    make(
      "li",
      {},
      make(
        "div",
        {},
        node ? nodeLink(node, breakable(where)) : make("code", {}, breakable(where)),
        " ",
        make("small", {}, change),
      ),
      make("span.figure", {}, percent(effect)),
      meter(effect ?? 0),
      make("span.figure", {}, figure(ownError)),
    );
  const head = make(
    "li.head",
    {},
    ["Change", "Effect", "", "Own error"].map((text) => make("span", {}, text)),
  );
  const list = make("ol.card.bars.culprits", {}, head);
  return [
    make(
      "h2",
      {},
      "Culprits ",
      make("small", {}, "The effect is the share of the output error that goes when one is undone."),
    ),
    list,
    paged(list, culprits, row, { step: 5, noun: "culprit" }),
  ];
}
