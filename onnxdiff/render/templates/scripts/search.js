// Which findings the selection and the search leave, and in what order.

const SUBJECT = /^\s*subject\s*:/i;

/** A module is "a.b" in a chart and "/a/b" in a node's name, so the two separators count as one. */
const folded = (text) => text.toLowerCase().replaceAll("/", ".");
const squeezed = (text = "") => text.toLowerCase().replace(/\s+/g, "");

class Query {
  constructor(text) {
    this.isSubject = SUBJECT.test(text);
    const rest = text.replace(SUBJECT, "");
    this.subject = squeezed(rest);
    const words = folded(rest).split(/\s+/).filter(Boolean);
    this.phrase = words.join(" ");
    // "layer.1" is not the start of "layer.10".
    const sources = words.map(
      (word) => word.replace(/\W/g, "\\$&") + (/[a-z]\.\d+$/.test(word) ? "(?!\\d)" : ""),
    );
    this.patterns = sources.map((source) => new RegExp(source));
    this.anyWord = sources.length && new RegExp(sources.join("|").replaceAll("\\.", "[./]"), "gi");
  }

  isIn(text) {
    return this.patterns.every((pattern) => pattern.test(text));
  }

  /** 0 for its subject, 1 for its name or sentence, 2 for its details only, and -1 for no match. */
  rank(found) {
    if (!this.subject) return 1;
    if (squeezed(found.subject) === this.subject) return 0;
    if (this.isSubject) return -1;
    if (this.isIn(ownText(found))) return 1;
    return (found.table || found.hunks) && this.isIn(wholeText(found)) ? 2 : -1;
  }

  marked(text = "") {
    if (!this.anyWord) return [text];
    const parts = [];
    let end = 0;
    for (const match of text.matchAll(this.anyWord)) {
      parts.push(text.slice(end, match.index), make("mark", {}, match[0]));
      end = match.index + match[0].length;
    }
    return [...parts, text.slice(end)];
  }
}

function ownText(found) {
  const paths = (node) => [
    node.name,
    node.module.path,
    ...(node.weights ?? []).map((weight) => weight.module),
  ];
  return (found.text ??= folded(
    [found.subject, found.where, found.file, found.message, found.rule, ...found.nodes.flatMap(paths)].join(
      "\n",
    ),
  ));
}

function wholeText(found) {
  return (found.wholeText ??= folded([ownText(found), found.table?.rows, found.hunks].flat(3).join("\n")));
}

/** Whether a finding belongs to the chosen model, module and opset or runtime. */
function scopeTest() {
  const modules = chosenModules();
  const opset = chosenCell()?.opset;
  return (found) =>
    (!state.file || found.file === state.file) &&
    (!modules || found.nodes.some((node) => modules.has(node.module))) &&
    (!opset || !found.opsets || found.opsets.includes(opset));
}

/** Each entry with its members that match, the best match first. The filters are left to the caller. */
function hitsOf(query, isInScope) {
  const hits = [];
  for (const entry of report.entries) {
    const candidates = entry.findings.filter(isInScope);
    const ranks = [[], [], []];
    for (const found of candidates) ranks[query.rank(found)]?.push(found);
    let members = ranks.flat();
    // A heading names some of its members, so it speaks for all only when none speaks for itself.
    const isInHeading = !query.isSubject && folded(entry.group).includes(query.phrase);
    if (!members.length && isInHeading) members = ranks[1] = candidates;
    if (members.length) hits.push({ entry, members, rank: ranks.findIndex((list) => list.length) });
  }
  return hits.sort((a, b) => a.rank - b.rank);
}

function nodesNamed(query) {
  if (!query.subject || query.isSubject) return [];
  const namesOf = (node) => [node.rows[OLD]?.[0], node.rows[NEW]?.[0], node.module.path].join("\n");
  return currentModel().nodes.filter(
    (node) => node.form.kind !== "constant" && query.isIn((node.text ??= folded(namesOf(node)))),
  );
}
