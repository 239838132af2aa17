"use strict";

// A search for "subject:Add" finds what is about Add, and not every "added".
const SUBJECT = "subject:";
const form = document.getElementById("filter");

if (form) {
  const searchable = (element, ...texts) => ({
    element,
    subject: element.dataset.subject,
    text: [element.dataset.subject, ...texts].join(" ").toLowerCase(),
  });
  const entries = [...document.getElementById("entries").children].map((element) => {
    const heading = [...element.querySelectorAll(":scope > :not(details), summary")].map((part) => part.textContent);
    const members = [...element.querySelectorAll("li")].map((item) => searchable(item, ...heading, item.textContent));
    return { ...searchable(element, element.textContent), members, count: Number(element.dataset.count) };
  });
  const total = entries.reduce((sum, entry) => sum + entry.count, 0);

  function matcher(query) {
    if (query.startsWith(SUBJECT)) return ({ subject }) => subject === query.slice(SUBJECT.length);
    const words = query.toLowerCase().split(/\s+/);
    return ({ text }) => words.every((word) => text.includes(word));
  }

  // Returns how many of an entry's findings match. A group that matches in part opens to show which.
  function showMatches(entry, matches) {
    if (!entry.members.length) return matches(entry) ? entry.count : 0;
    for (const member of entry.members) member.element.hidden = !matches(member);
    const count = entry.members.filter((member) => !member.element.hidden).length;
    const isWhole = count === entry.members.length;
    entry.element.querySelector("details").open = !isWhole;
    return isWhole ? entry.count : count;
  }

  function filter() {
    const choices = new FormData(form);
    const matches = matcher(choices.get("words"));
    const [severities, areas] = [choices.getAll("severity"), choices.getAll("area")];
    let shown = 0;
    for (const entry of entries) {
      const { severity, area } = entry.element.dataset;
      const count = severities.includes(severity) && areas.includes(area) ? showMatches(entry, matches) : 0;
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
      form.elements.words.value = SUBJECT + link.textContent;
      filter();
    });
  }
  filter();
}
