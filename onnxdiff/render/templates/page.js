"use strict";

const form = document.getElementById("filter");

if (form) {
  const entries = [...document.getElementById("entries").children].map((element) => ({
    element,
    text: `${element.textContent} ${element.dataset.subject}`.toLowerCase(),
    members: [...element.querySelectorAll("li")],
  }));
  const total = entries.reduce((sum, { element }) => sum + Number(element.dataset.count), 0);

  // Shows the findings of an entry that match, and returns their number.
  function showMatches({ element, text, members }, words) {
    const matches = (candidate) => words.every((word) => candidate.includes(word));
    const heading = members.length
      ? [...element.querySelectorAll(":scope > :not(details), summary")].map((part) => part.textContent).join(" ")
      : text;
    const matchesWhole = matches(heading.toLowerCase());
    let count = 0;
    for (const member of members) {
      member.hidden = !matchesWhole && !matches(`${heading} ${member.textContent}`.toLowerCase());
      count += member.hidden ? 0 : 1;
    }
    if (members.length) element.querySelector("details").open = !matchesWhole;
    return matchesWhole ? Number(element.dataset.count) : count;
  }

  function filter() {
    const choices = new FormData(form);
    const words = choices.get("words").toLowerCase().split(/\s+/).filter(Boolean);
    const [severities, areas] = [choices.getAll("severity"), choices.getAll("area")];
    let shown = 0;
    for (const entry of entries) {
      const { severity, area } = entry.element.dataset;
      const count = severities.includes(severity) && areas.includes(area) ? showMatches(entry, words) : 0;
      entry.element.hidden = count === 0;
      shown += count;
    }
    const counts = shown === total ? [total] : [shown, total];
    document.getElementById("shown").value = counts.map((count) => count.toLocaleString("en")).join(" of ");
    document.getElementById("nothing").hidden = shown > 0;
  }

  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const link of document.querySelectorAll(".matrix a")) {
    link.addEventListener("click", () => {
      form.reset();
      form.elements.words.value = link.textContent;
      filter();
    });
  }
  filter();
}
