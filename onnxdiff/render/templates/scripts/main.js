// Keeps the page in step with the address. A part is made again only when what it depends on has changed.

const NARROWING = ["file", "module", "cell", "q", "hide"];
const PARTS = [
  { id: "listing", title: "Models", content: listingSection, keys: ["file"] },
  { id: "strips", title: "Where it works", content: stripsSection, keys: ["file", "cell"] },
  { id: "culprits", title: "Culprits", content: culpritsSection, keys: ["file"] },
  { id: "map", title: "Map", content: mapSection, keys: ["file", "module", "colour"] },
  { id: "findings", title: "Findings", update: updateFindings, keys: [...NARROWING, "finding"] },
  { id: "regions", title: "Regions", content: regionsSection, keys: [...NARROWING, "finding"] },
  { id: "weights", title: "Weights", content: weightsSection, keys: ["file", "module", "bar"] },
  { id: "errors", title: "Errors", content: errorsSection, keys: ["file", "module", "node", "width"] },
  { id: "operators", title: "Operators", content: operatorsSection, keys: [] },
  { id: "tables", title: "Tables", update() {}, keys: [] },
  { id: "panel", content: panelContent, keys: ["file", "module", "node", "finding"] },
];
const TARGETS = {
  finding: "#findings [aria-current]",
  module: "#map .row [aria-current]",
  dot: "#errors .dot[aria-current]",
  bar: "#weights [aria-current]",
};

/** Where the keyboard was when it went to the panel. */
let opener = null;

function bookmark(element) {
  return {
    part: element.closest("section, aside, nav"),
    key: element.dataset.key,
    top: element.getBoundingClientRect().top,
  };
}

function returnTo({ part, key }) {
  const target =
    key && [...(part?.querySelectorAll("[data-key]") ?? [])].find((element) => element.dataset.key === key);
  if (target) target.focus({ preventScroll: true });
  return Boolean(target);
}

function update() {
  readAddress();
  const focused = document.activeElement;
  const place = bookmark(focused);
  document.body.classList.toggle("has-panel", currentModel().nodes.length > 0);
  document.body.classList.toggle("has-node", Boolean(currentNode()));
  const inputs = { ...state, width: byId("column").clientWidth, bar: state.at === "bar" && state.node };
  for (const part of PARTS) {
    const key = JSON.stringify(part.keys.map((name) => inputs[name]));
    if (key === part.key) continue;
    part.key = key;
    if (part.update) part.update();
    else byId(part.id).hidden = !fill(byId(part.id), part.content()).hasChildNodes();
  }
  updateBar();
  const [chosen, shown] = [currentNode(), panelNode()];
  for (const element of document.querySelectorAll("[data-node]")) {
    const isCurrent = Number(element.dataset.node) === (element.closest("aside") ? shown : chosen)?.id;
    if (isCurrent) element.setAttribute("aria-current", "true");
    else element.removeAttribute("aria-current");
  }
  if (!focused.isConnected && !returnTo(place)) focusOn(place.part);
  return place;
}

function updateBar() {
  const sections = PARTS.filter((part) => part.title && !byId(part.id).hidden);
  const scope = [state.file, state.module, state.cell].filter(Boolean).join(" \u203a ");
  const isNarrowed = [...NARROWING, "node", "finding"].some((key) => state[key]);
  fill(
    byId("bar"),
    make(
      "div",
      {},
      sections.map((part) => link("a", { at: part.id }, {}, part.title)),
    ),
    scope && make("code", { title: scope }, make("bdi", {}, scope)),
    isNarrowed && link("a.button", { ...NOTHING, colour: state.colour }, { id: "clear" }, "Clear all"),
  ).hidden = !sections.length;
}

function focusOn(element) {
  if (element && !element.matches("a, [tabindex]")) element.setAttribute("tabindex", -1);
  element?.focus({ preventScroll: true });
}

/** Firefox takes a link in an SVG to lie at the picture's corner, but knows where its shape is. */
function scrollToSee(element, block) {
  (element.querySelector(":scope > :is(circle, rect)") ?? element).scrollIntoView({ block });
}

function reveal(name) {
  const section = PARTS.some((part) => part.id === name) && byId(name);
  const target = section || (Object.hasOwn(TARGETS, name) && document.querySelector(TARGETS[name]));
  if (!target) return;
  scrollToSee(target, section ? "start" : "center");
  focusOn(target);
}

addEventListener("went", ({ detail: change }) => {
  const before = state.node;
  const isStep = Boolean(document.activeElement.closest(".stepper"));
  const place = update();
  const wasInPanel = place.part === byId("panel");
  // What was chosen stays under the pointer, whatever has opened or closed above it.
  const now = bookmark(document.activeElement);
  if (place.key && now.key === place.key && !wasInPanel) scrollBy(0, now.top - place.top);
  if (state.node !== before) byId("panel").scrollTop = 0;
  if (currentNode() && "node" in change && !wasInPanel) opener = place;
  if (state.at) reveal(state.at);
  else if (currentNode() && "node" in change && !(wasInPanel && isStep)) focusOn(byId("panel"));
  else if (!currentNode() && wasInPanel && opener) returnTo(opener);
  // The page may have moved since, and the keyboard needs to see where it is.
  const focused = document.activeElement;
  if (focused.matches("a:focus-visible")) scrollToSee(focused, "nearest");
});
addEventListener("popstate", update);
addEventListener("resize", update);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && currentNode() && event.target !== searchBox) go({ node: "" });
  if (event.key === "/" && event.target !== searchBox && !byId("findings").hidden) {
    event.preventDefault();
    reveal("findings");
    searchBox.focus();
  }
});

for (const line of document.querySelectorAll("header dd")) fill(line, sentence(line.textContent));
for (const replaced of document.querySelectorAll("#tables .is-drawn")) replaced.remove();
byId("tables").hidden = !byId("tables").childElementCount;
update();
reveal(state.at || (currentFinding() ? "finding" : ""));
document.body.classList.add("is-ready");
