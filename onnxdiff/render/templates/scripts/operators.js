// For two releases: operators against the kinds of schema change, the worst affected first.

function operatorsSection() {
  // A finding that is about an operator is placed at a version of it, such as Erf-13.
  const about = findings.filter(
    (found) => found.entry.area === "schema" && found.where?.includes(`${found.subject}-`),
  );
  if (!about.length) return null;
  const operators = [...groupedBy(about, (found) => found.subject)].sort(
    ([a, ours], [b, theirs]) => worstOf(ours) - worstOf(theirs) || a.localeCompare(b, "en"),
  );
  const rules = [...new Set(operators.flatMap(([, some]) => some.map((found) => found.rule)))];
  function row([name, some]) {
    const byRule = groupedBy(some, (found) => found.rule);
    const search = { ...NOTHING, q: `subject:${name}`, at: "findings" };
    const cell = (own) =>
      own &&
      link(
        "a",
        { ...search, finding: own[0].id },
        { "aria-label": `${name}: ${own[0].rule}` },
        badge(LEVELS[worstOf(own)], number(own.length)),
      );
    return make(
      "tr",
      {},
      make("th", { scope: "row" }, link("a", search, {}, name)),
      rules.map((rule) => make("td", {}, cell(byRule.get(rule)))),
    );
  }
  const matrix = table(
    "table.matrix",
    ["Operator", ...rules.map((rule) => rule.replace(/^schema-/, "").replaceAll("-", " "))],
    [],
  );
  return [
    make(
      "h2",
      {},
      "Operators and what changed ",
      make("small", {}, "Each cell counts findings, and leads to them."),
    ),
    make("div.card.scrolls", {}, matrix),
    paged(matrix.tBodies[0], operators, row, { step: 400, noun: "operator" }),
  ];
}
