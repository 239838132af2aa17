// The list of findings, with its search and its filters.

/** What the reader has opened or closed. It outlasts any filtering. */
const unfolded = new Map();

const searchBox = make("input", {
  type: "search",
  placeholder: "Search findings and nodes",
  "aria-label": "Search findings and nodes",
  autocomplete: "off",
  spellcheck: "false",
  // Back then leads to before the search, and not through each letter.
  oninput: () => go({ q: searchBox.value, finding: "" }, { replace: Boolean(state.q && searchBox.value) }),
});
const shownCount = make("output", { id: "shown", "aria-live": "polite" });
const filters = make("div.filters");
const results = make("div", { id: "results" });
fill(
  byId("findings"),
  make("h2", {}, "Findings ", shownCount),
  make("div", { role: "search" }, searchBox, filters),
  results,
);

const sizeOf = (hits) => hits.reduce((sum, hit) => sum + hit.members.length, 0);

/** What the findings and the drawings show: `hits` pass the filters too, and `matches` only the search. */
function narrowed() {
  const key = addressOf({ finding: "", node: "", colour: "" });
  if (narrowed.last?.key === key) return narrowed.last;
  const query = new Query(state.q);
  const hidden = new Set(state.hide.split(",").filter(Boolean));
  const matches = hitsOf(query, scopeTest());
  const hits = matches.filter(({ entry }) => !hidden.has(entry.level) && !hidden.has(entry.area));
  return (narrowed.last = { key, query, hidden, matches, hits });
}

/** The search box stays in place, so that typing is not interrupted. */
function updateFindings() {
  const { query, hidden, matches, hits } = narrowed();
  byId("findings").hidden = !findings.length && !currentModel().nodes.length;
  if (searchBox.value !== state.q) searchBox.value = state.q;
  const shown = sizeOf(hits);
  shownCount.value =
    shown === findings.length ? number(shown) : `${number(shown)} of ${number(findings.length)}`;
  fill(
    filters,
    filter("level", "area", "Severity", matches, hidden),
    filter("area", "level", "Area", matches, hidden),
  );

  const list = make("ol.card.entries");
  const reach = hits.findIndex(({ entry }) => entry === currentFinding()?.entry);
  const more = paged(list, hits, (hit) => entryElement(hit, query), { step: 30, noun: "line", reach });
  fill(results, hits.length > 0 && [list, more], denial(query, shown), nodeHits(query));
}

function filter(field, otherField, title, matches, hidden) {
  const present = new Set(report.entries.map((entry) => entry[field]));
  // Cosmetic findings are counted apart from the rest, as in the verdict, and one box serves for them.
  const names =
    field === "level"
      ? LEVELS.filter((level) => present.has(level))
      : [...present].filter((area) => area !== "cosmetic");
  const boxes = names.map((name) => {
    const count = sizeOf(
      matches.filter(
        ({ entry }) =>
          entry[field] === name && (entry[otherField] === name || !hidden.has(entry[otherField])),
      ),
    );
    const others = [...hidden].filter((each) => each !== name);
    const onchange = () => go({ hide: (hidden.has(name) ? others : [...others, name]).join(",") });
    const box = make("input", {
      type: "checkbox",
      value: name,
      checked: !hidden.has(name) && "",
      "data-key": name,
      onchange,
    });
    return make("label", {}, box, ` ${name} `, make("small", {}, number(count)));
  });
  return boxes.length > 0 && make("fieldset", { "aria-label": title }, boxes);
}

const isShortened = ({ table: values, hunks }) =>
  values?.count > values?.rows.length || hunks?.at(-1).startsWith("... ");

/** It never says that nothing matches while a filter or a cut may hide a match. */
function denial(query, shown) {
  const elsewhere =
    query.subject && (state.file || state.module || state.cell || state.hide)
      ? sizeOf(hitsOf(query, () => true)) - shown
      : 0;
  const cut =
    query.subject && !query.isSubject
      ? findings.filter((found) => found.cut || (!shown && isShortened(found))).length
      : 0;
  const widen = link("a", { ...NOTHING, q: state.q, colour: state.colour }, {}, "Search everything");
  return make(
    "div",
    { id: "nothing" },
    elsewhere > 0 &&
      note(`The selection and the filters hide ${counted(elsewhere, "matching finding")}. `, widen),
    !shown &&
      !elsewhere &&
      findings.length > 0 &&
      note(query.subject ? `No finding${cut ? "'s name" : ""} matches.` : "No finding is in this selection."),
    cut > 0 && note(`The details of ${counted(cut, "finding")} are not all in this page to be searched.`),
  );
}

function nodeHits(query) {
  const nodes = nodesNamed(query);
  if (!nodes.length) return null;
  const list = make("ul.card.nodes");
  const item = (node) =>
    make(
      "li",
      {},
      make(`b.key.${node.status}`, {}, MARKS[node.status], node.label),
      " ",
      node.model === currentModel()
        ? nodeLink(node, query.marked(node.name))
        : link("a.name", { file: node.model.file, module: "", ...toNode(node) }, {}, [
            `${node.model.file}: `,
            query.marked(node.name),
          ]),
    );
  return [
    make("h3", {}, "Nodes and weights ", make("small", {}, number(nodes.length))),
    list,
    paged(list, nodes, item, { step: 8, noun: "node" }),
  ];
}

/** The names in brackets at the end of a sentence are those of the whole group. */
const withoutNames = (group) => (group.startsWith("# ") ? group.replace(/ \([^()]*\)$/, "") : group);

function headingOf(entry, count) {
  const total = entry.findings.length;
  const shown = count === total ? number(total) : `${number(count)} of ${number(total)}`;
  if (!entry.group.startsWith("# ")) return `${shown} \u00d7 ${entry.group}`;
  return shown + (count === total ? entry.group : withoutNames(entry.group)).slice(1);
}

/** Backticks in a message stand for code. */
function sentence(text, query = new Query("")) {
  return text
    .split(/`([^`]+)`/)
    .map((part, at) => (at % 2 ? make("code", {}, query.marked(part)) : query.marked(part)));
}

/** As `sentence`, unless the backticks may come from a name. */
const said = (found, text, query = new Query("")) =>
  found.where?.includes("`") ? query.marked(text) : sentence(text, query);

/** A button and what it opens. The content is only made when it is first seen. */
function disclosure(owner, isOpenAtFirst, attributes, label, content) {
  const isOpen = () => unfolded.get(owner) ?? isOpenAtFirst;
  const body = make("div.inside", {}, isOpen() && content());
  function onclick() {
    unfolded.set(owner, !isOpen());
    button.setAttribute("aria-expanded", isOpen());
    fill(body, isOpen() && content());
  }
  const button = make(
    "button.toggle",
    { type: "button", "aria-expanded": String(isOpen()), onclick, ...attributes },
    label,
  );
  return [button, body];
}

function entryElement({ entry, members, rank }, query) {
  const rules = [...new Set(members.map((found) => found.rule))].join(" ");
  const content = entry.group
    ? groupElement(entry, members, rank, query)
    : findingElement("div", members[0], query);
  return make(
    "li",
    {},
    badge(entry.level),
    content,
    make("code.rule", { title: `Area: ${entry.area}` }, query.marked(rules)),
  );
}

function groupElement(entry, members, rank, query) {
  const reach = members.indexOf(currentFinding());
  if (reach >= 0) unfolded.set(entry, true);
  const showsHits = Boolean(query.subject) && (members.length < entry.findings.length || rank !== 1);
  if (showsHits && !unfolded.get(entry)) unfolded.delete(entry);
  function content() {
    const list = make("ul");
    // The chosen one of very many is brought to the top, and not reached through all before it.
    const ordered = reach > 500 ? [...members.slice(reach), ...members.slice(0, reach)] : members;
    const paging = { step: 20, noun: "finding", reach: ordered.indexOf(currentFinding()) };
    return [list, paged(list, ordered, (found) => findingElement("li", found, query), paging)];
  }
  const files = state.file ? [] : [...new Set(members.map((found) => found.file))].filter(Boolean);
  const place = files.length > 2 ? `in ${counted(files.length, "model")}` : files.join(", ");
  const label = make(
    "span",
    {},
    sentence(headingOf(entry, members.length), query),
    report.listing.length > 0 && place && [" ", make("code.place", {}, query.marked(place))],
  );
  return make(
    "div.group",
    {},
    disclosure(entry, showsHits, { "data-key": `group ${entry.findings[0].id}` }, label, content),
  );
}

function findingElement(tag, found, query) {
  const isChosen = found === currentFinding();
  if (isChosen && !found.nodes.length) unfolded.set(found, true);
  const text = found.message ?? found.subject ?? "";
  const place = [state.file ? "" : found.file, found.where].filter(
    (part, at, parts) => part && !text.includes(part) && parts.indexOf(part) === at,
  );
  const hasDetails = found.table || found.hunks || found.cut;
  const attributes = { "aria-label": "Details", "data-key": `details ${found.id}` };
  const [button, body] = hasDetails
    ? disclosure(found, query.rank(found) === 2 && !found.hunks, attributes, null, () =>
        detailsOf(found, query),
      )
    : [make("span.toggle")];
  const leading = link(
    "a.said",
    toFinding(found),
    { "data-finding": found.id, "aria-current": isChosen },
    said(found, text, query),
    " ",
    place.length > 0 &&
      make(`code.place.${found.nodes.length ? "leads" : ""}`, {}, query.marked(place.join(": "))),
    query.rank(found) === 2 && make("small", {}, " (found in its details)"),
  );
  return make(`${tag}.finding`, {}, button, leading, body);
}

function detailsOf({ table: values, hunks, cut }, query) {
  const lineElement = (line) =>
    make({ "+": "ins", "-": "del" }[line[0]] ?? "span", {}, query.marked(line), "\n");
  const cell = (lines) => lines.map((line) => make("div", {}, query.marked(line)));
  return [
    values &&
      table(
        "table.values",
        values.columns,
        values.rows.map((row) => row.map(cell)),
      ),
    values?.count > values?.rows.length &&
      note(`The first ${number(values.rows.length)} of ${number(values.count)}.`),
    hunks && make("pre", { tabindex: 0 }, hunks.map(lineElement)),
    cut && note("The details were left out to keep the page small; --verbose keeps everything."),
  ];
}
