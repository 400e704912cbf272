// The list, with its search and filters. Text from the log reaches the page only through textContent.

const STEP = 25;
const byId = (id) => document.getElementById(id);
const valueOf = (id) => byId(id)?.value ?? "";
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, className, text, ...children) {
  const made = Object.assign(document.createElement(tag), { className, textContent: text });
  made.append(...children);
  return made;
}

async function unpacked(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Entries

function entriesOf(index) {
  let part = 0;
  return index.titles.map((title, at) => {
    const entry = { at, title, parts: [], alerts: 0, first: Infinity, last: -Infinity, node: byId(`entry-${at + 1}`) };
    for (const end = part + index.partCounts[at]; part < end; part++) {
      const start = index.origin + index.starts[part];
      const reasons = (index.blamed[part] ?? []).map((reason) => index.reasons[reason]);
      entry.parts.push({ start, end: start + index.lengths[part], alerts: index.alerts[part], reasons });
      entry.alerts += index.alerts[part];
      entry.first = Math.min(entry.first, start);
      entry.last = Math.max(entry.last, start + index.lengths[part]);
    }
    const shown = [...(entry.node?.querySelectorAll(".sentence, .reasons, h4") ?? [])].map((each) => each.textContent);
    entry.words = [title, ...shown, ...entry.parts.flatMap((each) => each.reasons)].join("\n").toLowerCase();
    const lines = index.feedback.lines[at]?.map(([cells, owner, alerts, checksum]) => ({ cells, owner, alerts, checksum }));
    return Object.assign(entry, { lines, rule: index.rules[at], label: index.labels[at] ?? title });
  });
}

function card(rank, title, ...lines) {
  const heading = element("h3", "", "", element("span", "rank", rank), " ", element("bdi", "title", title));
  const paragraphs = lines.map((line) => element("p", "sentence", line));
  return element("article", "entry", "", element("header", "", "", heading), ...paragraphs);
}

function briefCard(entry) {
  const time = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 19).replace("T", " ");
  const lines = entry.parts.map((part) => {
    const when = byId("from") ? ` from ${time(part.start)} to ${time(part.end)}` : "";
    const why = part.reasons.length ? `, for ${part.reasons.join("; ")}` : "";
    return `${counted(part.alerts, "alert")}${when}${why}.`;
  });
  return card(entry.at + 1, entry.title, ...lines);
}

// Filters

const collator = new Intl.Collator("en", { numeric: true });
const ORDERS = {
  rank: (a, b) => a.at - b.at,
  alerts: (a, b) => b.alerts - a.alerts,
  first: (a, b) => a.first - b.first,
  last: (a, b) => b.last - a.last,
  name: (a, b) => collator.compare(a.title, b.title),
};

function wanted() {
  const seconds = (id, otherwise) => (valueOf(id) ? Date.parse(`${valueOf(id)}Z`) / 1000 : otherwise);
  const text = valueOf("search").trim().toLowerCase();
  return { text, reason: valueOf("reason"), from: seconds("from", -Infinity), to: seconds("to", Infinity) };
}

function matches(entry, { text, reason, from, to }) {
  const isWithin = (part) => part.start <= to && (part.end > from || part.start === from);
  const fits = (part) => isWithin(part) && (!reason || part.reasons.includes(reason));
  return entry.words.includes(text) && entry.parts.some(fits);
}

class List {
  constructor(index, entries, marking) {
    Object.assign(this, { index, entries, marking, sorted: {} });
    const seen = (name, at) => [name, `Seen, with ${counted(index.quiet.records[at], "record")} and no alert.`];
    const others = [...index.quiet.names.map(seen), ...index.allowed.map((name) => [name, "Seen, and on the allow list."])];
    this.others = others.map(([title, sentence]) => ({ title, sentence, words: title.toLowerCase() }));
  }

  // The name that was typed in full comes first, since 10.0.0.1 is also a part of 10.0.0.12.
  filter() {
    const filters = wanted();
    const isFiltered = Boolean(filters.text || filters.reason || valueOf("from") || valueOf("to"));
    const sorted = (this.sorted[valueOf("sort")] ??= [...this.entries].sort(ORDERS[valueOf("sort")]));
    const flagged = sorted.filter((entry) => matches(entry, filters));
    const others = filters.text ? this.others.filter((other) => other.words.includes(filters.text)) : [];
    const isExact = (each) => each.title.length === filters.text.length && each.title.toLowerCase() === filters.text;
    const isListed = (entry) => isFiltered || entry.at < Number(document.body.dataset.listed);
    const found = [...flagged.filter(isListed), ...others];
    this.found = [...found.filter(isExact), ...found.filter((each) => !isExact(each))];
    byId("found").textContent = this.sentence(filters, isFiltered, flagged.length, others.length, found.some(isExact));
    this.show(Number(document.body.dataset.listed) <= 4 * STEP ? 4 * STEP : STEP);
  }

  sentence({ text }, isFiltered, flagged, others, hasExact) {
    const { plural, listed } = document.body.dataset;
    const number = (count) => Number(count).toLocaleString("en");
    const leftOut = this.index.leftOut ? ` The last ${number(this.index.leftOut)} did not fit in this page.` : "";
    if (!isFiltered) return listed < this.entries.length ? `The first ${number(listed)}. A search finds the others too.` : "";
    const isKnown = hasExact || this.entries.some((entry) => entry.title.toLowerCase() === text);
    const isName = plural === "entities" && text && !isKnown && !leftOut && (!flagged || /^[\d.:]{7,}$/.test(text));
    const unseen = isName ? " No entity of exactly this name was seen." : "";
    const quiet = others ? ` So do ${number(others)} without alerts.` : "";
    return `${number(flagged)} of ${number(this.entries.length)} ${plural} with alerts match.${quiet}${unseen}${leftOut}`;
  }

  show(count) {
    this.shown = count;
    byId("entries").replaceChildren(...this.found.slice(0, count).map((each) => this.node(each)));
    if (this.found.length === 1) byId("entries").querySelector("details")?.setAttribute("open", "");
    byId("more").hidden = count >= this.found.length;
    byId("more").textContent = `Show more of the other ${(this.found.length - count).toLocaleString("en")}`;
  }

  node(each) {
    each.node ??= each.parts ? briefCard(each) : card("", each.title, each.sentence);
    if (each.lines && !each.node.querySelector(".marks")) each.node.firstElementChild.append(this.marking.buttons(each));
    return each.node;
  }
}

async function start() {
  const index = await unpacked(byId("index").textContent);
  const entries = entriesOf(index);
  const list = new List(index, entries, new Marking(index, entries));
  byId("reason").append(...[...index.reasons].sort(collator.compare).map((name) => new Option(name, name)));
  byId("filters").oninput = () => list.filter();
  byId("filters").onchange = (event) => event.target.matches("select") && list.filter();
  byId("filters").onsubmit = (event) => event.preventDefault();
  byId("filters").hidden = !entries.length && !list.others.length;
  byId("more").onclick = () => list.show(list.shown + 4 * STEP);
  list.filter();
  document.body.dataset.ready = "true";
}

start();
