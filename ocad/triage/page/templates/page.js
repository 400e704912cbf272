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
    entry.isInFull = Boolean(entry.node);
    entry.passages = passagesOf(entry);
    const lines = index.feedback.lines[at]?.map(([cells, owner, alerts, checksum]) => ({ cells, owner, alerts, checksum }));
    return Object.assign(entry, { lines, rule: index.rules[at], label: index.labels[at] ?? title });
  });
}

function card(rank, title, ...lines) {
  const heading = element("h3", "", "", element("span", "rank", rank), " ", element("bdi", "title", title));
  const paragraphs = lines.map((line) => element("p", "sentence", line));
  return element("article", "entry", "", element("header", "", "", heading), ...paragraphs);
}

function briefCard(entry, command) {
  const time = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 19);
  const lines = entry.parts.map((part) => {
    const when = byId("from") ? ` from ${time(part.start)} to ${time(part.end)}`.replaceAll("T", " ") : "";
    const why = part.reasons.length ? `, for ${part.reasons.join("; ")}` : "";
    return `${counted(part.alerts, "alert")}${when}${why}.`;
  });
  const made = card(entry.at + 1, entry.title, ...lines);
  const selection = {
    entities: `'entity=${entry.title.replaceAll("'", `'"'"'`)}'`,
    episodes: `start=${time(entry.first)} end=${time(entry.last + Number(document.body.dataset.endsAfter))}`,
  }[document.body.dataset.plural];
  if (selection) {
    const text = element("pre", "command", `${command} ${selection}`);
    made.append(element("details", "", "", element("summary", "", "To print its records"), text));
  }
  made.classList.toggle("chance", entry.at >= Number(document.body.dataset.above));
  return made;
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
  const [from, to] = [period(valueOf("from")), period(valueOf("to"))];
  for (const [id, each] of Object.entries({ from, to })) if (byId(id)) byId(id).ariaInvalid = String(!each);
  return { search: new Search(valueOf("search")), reason: valueOf("reason"), from, to };
}

function matches(entry, { search, reason, from, to }) {
  const isWithin = (part) => part.start < to.end && (part.end > from.start || part.start === from.start);
  const fits = (part) => isWithin(part) && (!reason || part.reasons.includes(reason));
  return from && to && entry.parts.some(fits) && (!search.text || search.among(entry.passages));
}

class List {
  constructor(index, entries, marking) {
    Object.assign(this, { index, entries, marking, sorted: {}, chance: byId("chance") });
    const seen = (name, at) => [name, `Seen, with ${counted(index.quiet.records[at], "record")} and no alert.`];
    const others = [...index.quiet.names.map(seen), ...index.allowed.map((name) => [name, "Seen, and on the allow list."])];
    this.others = others.map(([title, sentence]) => ({ title, sentence, passages: [passage("its name", title)] }));
    const passages = (node) => [...node.querySelectorAll(".what, .whose")].map((each) => passage("", each.textContent));
    this.firsts = [...document.querySelectorAll("#list-of-firsts li")].map((node) => ({ node, passages: passages(node) }));
  }

  // The name that was typed in full comes first, since 10.0.0.1 is also a part of 10.0.0.12.
  filter() {
    const filters = wanted();
    const search = (this.search = filters.search);
    const isFiltered = Boolean(search.text || filters.reason || valueOf("from") || valueOf("to"));
    const sorted = (this.sorted[valueOf("sort")] ??= [...this.entries].sort(ORDERS[valueOf("sort")]));
    const flagged = sorted.filter((entry) => matches(entry, filters));
    const others = search.text ? this.others.filter((other) => search.among(other.passages)) : [];
    const isListed = (entry) => isFiltered || entry.at < Number(document.body.dataset.listed);
    const found = [...flagged.filter(isListed), ...others];
    this.found = [...found.filter((each) => search.is(each.title)), ...found.filter((each) => !search.is(each.title))];
    this.isInRank = valueOf("sort") === "rank" && !search.text;
    for (const first of this.firsts) first.node.hidden = Boolean(search.text) && !search.among(first.passages);
    byId("found").textContent = this.sentence(filters, isFiltered, flagged.length, others.length);
    this.show(Number(document.body.dataset.listed) <= 4 * STEP ? 4 * STEP : STEP);
  }

  sentence({ search, from, to }, isFiltered, flagged, others) {
    const { plural, listed } = document.body.dataset;
    const number = (count) => Number(count).toLocaleString("en");
    if (!from || !to) return `${from ? "To" : "From"} is not a time yet. Write a date such as 2024-04-20, and then any time such as 03:10.`;
    if (!isFiltered) return listed < this.entries.length ? `The first ${number(listed)}. A search finds the others too.` : "";
    const said = [`${number(flagged)} of ${number(this.entries.length)} ${plural} with alerts match.`];
    if (others) said.push(`So do ${number(others)} without alerts.`);
    if (search.text) {
      const firsts = this.firsts.filter((first) => !first.node.hidden).length;
      const isKnown = [this.entries, this.others].some((list) => list.some((each) => search.is(each.title)));
      const isName = plural === "entities" && !this.index.leftOut && (!flagged || /^[\d.:]{7,}$/.test(search.text));
      const inFull = this.entries.filter((entry) => entry.isInFull).length;
      if (firsts) said.push(`Below, so do ${counted(firsts, "first")}.`);
      if (isName && !isKnown) said.push("No entity of exactly this name was seen.");
      const whose = inFull < this.entries.length ? ` for the first ${number(inFull)}` : "";
      said.push(`Searched names, reasons, and the few records that are shown${whose}.`);
    }
    if (this.index.leftOut) said.push(`The last ${number(this.index.leftOut)} did not fit in this page.`);
    return said.join(" ");
  }

  show(count) {
    this.shown = count;
    byId("home-of-saving").append(byId("saving"));
    const shown = this.found.slice(0, count);
    const nodes = shown.map((each) => this.node(each));
    const line = shown.findIndex((each) => each.at >= Number(document.body.dataset.above));
    if (this.isInRank && line >= 0) nodes.splice(line, 0, this.chance);
    byId("entries").replaceChildren(...nodes);
    if (this.found.length === 1) byId("entries").querySelector("details")?.setAttribute("open", "");
    byId("more").hidden = count >= this.found.length;
    byId("more").textContent = `Show more of the other ${(this.found.length - count).toLocaleString("en")}`;
  }

  node(each) {
    each.node ??= each.parts ? briefCard(each, this.index.command) : card("", each.title, each.sentence);
    if (each.lines && !each.node.querySelector(".marks")) each.node.firstElementChild.append(this.marking.buttons(each));
    each.node.querySelector(".why")?.remove();
    const match = this.search.text && this.search.among(each.passages);
    if (match) each.node.firstElementChild.after(element("p", "why", `Found in ${match.where}: ${match.shown}`));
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
  byId("filters").hidden = !entries.length && !list.others.length && !list.firsts.length;
  byId("more").onclick = () => list.show(list.shown + 4 * STEP);
  list.filter();
  document.body.dataset.ready = "true";
}

start();
