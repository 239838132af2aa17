// All that is selected lies in the address, so that Back, reload and a link that is sent restore it.

const NOTHING = {
  file: "",
  module: "",
  cell: "",
  q: "",
  hide: "",
  finding: "",
  node: "",
  colour: "",
  at: "",
};
const state = { ...NOTHING };

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const key in NOTHING) state[key] = given.get(key) ?? "";
}

/** `at` names the part of the page to scroll to, and lasts for one step. */
function addressOf(change) {
  const next = Object.entries({ ...state, at: "", ...change });
  return `#${new URLSearchParams(next.filter(([, value]) => value !== ""))}`;
}

function go(change, { replace = false } = {}) {
  const address = addressOf(change);
  history[replace || address === location.hash ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new CustomEvent("went", { detail: change }));
}

/** A real link, so that it also serves the keyboard, touch and "copy link". */
function link(tag, change, attributes = {}, ...children) {
  const renew = (event) => event.currentTarget.setAttribute("href", addressOf(change));
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    // Safari gives a link no focus when it is clicked.
    event.currentTarget.focus({ preventScroll: true });
    go(change);
  }
  const key = JSON.stringify(change);
  return make(
    tag,
    { href: addressOf(change), "data-key": key, onclick, onpointerdown: renew, ...attributes },
    children,
  );
}

/** Without a finding, since the panel would else go on showing the last one. */
const toNode = (node) => ({ node: node.id, finding: "" });
function toFinding(found) {
  const isElsewhere = found.model && found.model !== currentModel();
  const opening = isElsewhere && { file: found.model.file, module: "", at: "finding" };
  return { finding: found.id, node: found.nodes[0]?.id ?? "", ...opening };
}

function nodeLink(node, ...children) {
  const text = children.length ? children : breakable(node.name);
  return link("a.name", toNode(node), { "data-node": node.id }, text);
}
