// Which findings the selection and the search leave, and in what order.

const SUBJECT = /^\s*subject\s*:/i;

/** A module is "a.b" in a chart and "/a/b" in a node's name, so the two separators count as one. */
const folded = (text) => text.toLowerCase().replaceAll("/", ".").replaceAll("`", "");
const squeezed = (text = "") => text.toLowerCase().replace(/\s+/g, "");

/** A name is often copied with the punctuation around it, and "layer.*" from the map. */
function patternOf(copied) {
  const word = copied.replace(/^["'[]+|["'\],:;.]+$/g, "") || copied;
  const source = word.replace(/\W/g, (sign, at) =>
    sign === "." ? "[./]" : sign === "*" && /[._]/.test(word[at - 1] ?? "") ? "\\S+?" : `\\${sign}`,
  );
  // "layer.1" is not the start of "layer.10".
  return source + (/[a-z]\.\d+$/.test(word) ? "(?!\\d)" : "");
}

class Query {
  constructor(text) {
    this.isSubject = SUBJECT.test(text);
    const rest = text.replace(SUBJECT, "");
    this.subject = squeezed(rest);
    this.phrase = squeezed(folded(rest));
    const sources = folded(rest).split(/\s+/).filter(Boolean).map(patternOf);
    this.patterns = sources.map((source) => new RegExp(source));
    this.anyWord = sources.length && new RegExp(sources.join("|"), "gi");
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
    ...node.rows.map((row) => row?.[0]),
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
    if (!members.length && entry.group && !query.isSubject)
      members = ranks[1] = byHeading(query, entry, candidates);
    if (members.length) hits.push({ entry, members, rank: ranks.findIndex((list) => list.length) });
  }
  return hits.sort((a, b) => a.rank - b.rank);
}

/** For a group of which no member matches by itself. The names that a heading lists count only as a phrase. */
function byHeading(query, entry, candidates) {
  const heading = folded(headingOf(entry, entry.findings.length));
  // The text report has an x for the sign.
  const spellings = [heading, heading.replace("\u00d7", "x")];
  if (spellings.some((each) => squeezed(each).includes(query.phrase))) return candidates;
  const shared = folded(withoutNames(entry.group));
  const rest = query.patterns.filter((pattern) => !pattern.test(shared));
  return candidates.filter((found) => rest.every((pattern) => pattern.test(ownText(found))));
}

function nodesNamed(query) {
  if (!query.subject || query.isSubject) return [];
  const namesOf = (node) =>
    [
      node.isNode ? node.label : "",
      node.module.path,
      ...node.rows.map((row) => row && [row[0], row[3]]),
    ].join("\n");
  const isHit = (node) => query.isIn((node.text ??= folded(namesOf(node))));
  const searched = state.file ? [currentModel()] : [...models.values()];
  // Small constants are many and seldom meant, so they come last.
  const isSmall = (node) => node.form.kind === "constant";
  return searched.flatMap((model) => model.nodes.filter(isHit)).sort((a, b) => isSmall(a) - isSmall(b));
}
