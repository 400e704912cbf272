// The marks of all rounds, as the browser keeps them, and the files that they become.
"use strict";

// Each mark has a key of its own, so that no tab writes over another's.
class Shelf {
  prefix = `ocad mark ${JSON.stringify(location.pathname)} `;
  unstored = new Map(); // what the browser refused, with null for a removal
  isClosed = false;

  stored(prefix) {
    const found = new Map();
    try {
      for (const key of Object.keys(localStorage).filter((each) => each.startsWith(prefix))) {
        found.set(key.slice(prefix.length), parsed(localStorage.getItem(key)));
      }
    } catch {
      this.isClosed = true;
    }
    return found;
  }

  all() {
    return [...new Map([...this.stored(this.prefix), ...this.unstored])].filter(([, value]) => value);
  }

  put(key, value) {
    this.unstored.set(key, value);
    // The latest goes first, since a removal may make room for what is waiting.
    for (const [waiting, each] of [...this.unstored].reverse()) {
      try {
        if (each) localStorage.setItem(this.prefix + waiting, JSON.stringify(each));
        else localStorage.removeItem(this.prefix + waiting);
        this.unstored.delete(waiting);
      } catch {
        // the page says so, and the next change tries again
      }
    }
  }

  get refuses() {
    return this.isClosed || this.unstored.size > 0;
  }
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

const LOCATING = ["row", "source", "lines", "scored_in", "source_checksum", "scored_inputs"];
const cellOf = (round, line, name) => line.cells[round.columns.indexOf(name)];
const placeOf = (line, [when, records]) => `${line.owner} ${when} ${records}`;

// A mark is one press of a button. Allowed holds a rule. True and False hold the lines of feedback.csv that were
// judged, each with its alerts, and the columns and features of their round.
class Marks {
  constructor({ fields, features, inputs, columns, identifiers, times, hasEpisodes }) {
    const round = { features, columns, hasEpisodes };
    Object.assign(this, { fields, inputs, identifiers, times, round, shelf: new Shelf() });
    this.load();
  }

  load() {
    const marks = this.shelf.all().map(([key, mark]) => ({ ...mark, key }));
    this.all = marks.filter((mark) => mark.fields && this.isOfThisData(mark)).sort((a, b) => (a.time < b.time ? -1 : 1));
    this.rules = new Set(this.all.filter((mark) => mark.rule).map((mark) => mark.rule));
    this.places = new Map();
    for (const mark of this.all) {
      for (const line of mark.lines) {
        for (const alert of line.alerts) {
          const place = placeOf(line, alert);
          this.places.set(place, [...(this.places.get(place) ?? []), { mark, line, alert }]);
        }
      }
    }
  }

  // A page of the same name may be written from quite another table, whose marks no training could use with these.
  isOfThisData({ fields }) {
    const shared = fields.filter((name) => this.fields.includes(name));
    return 2 * shared.length > Math.min(fields.length, this.fields.length);
  }

  // What was marked of this very alert of the page, the latest last. Only what both rounds have can be compared:
  // the columns that they share, and fingerprints under the same features.
  about(line, alert) {
    return (this.places.get(placeOf(line, alert)) ?? []).filter((old) => {
      const isShared = (name) => old.mark.columns.includes(name);
      const differs = (name) => cellOf(old.mark, old.line, name) !== cellOf(this.round, line, name);
      if ([...this.identifiers, ...this.times].filter(isShared).some(differs)) return false;
      if (old.mark.features === this.round.features) return old.alert[2] === alert[2];
      return this.times.some(isShared) || (line.checksum !== "unknown" && old.line.checksum === line.checksum);
    });
  }

  verdicts(line) {
    return line.alerts.map((alert) => this.about(line, alert).at(-1)?.mark.verdict);
  }

  // The marked lines that share alerts with these of the page, each with its mark and with the alerts that they share.
  overlapping(lines) {
    const found = new Map();
    for (const line of lines) {
      for (const old of line.alerts.flatMap((alert) => this.about(line, alert))) {
        if (!found.has(old.line)) found.set(old.line, { mark: old.mark, shared: new Set() });
        found.get(old.line).shared.add(old.alert);
      }
    }
    return found;
  }

  add(title, verdict, lines, rule) {
    // Two presses within a millisecond, or a clock that was set back, must not change the order.
    const latest = this.all.length ? Date.parse(this.all.at(-1).time) : 0;
    const time = new Date(Math.max(Date.now(), latest + 1)).toISOString();
    const located = lines.map((line) => ({ ...line, inputs: this.inputs }));
    const mark = { time, title, verdict, rule, fields: this.fields, ...this.round, lines: located };
    this.shelf.put(`${time} ${Math.random().toString(36).slice(2)}`, mark);
  }

  rewrite({ key, ...mark }, lines) {
    this.shelf.put(key, lines.length ? { ...mark, lines } : null);
  }

  // No verdict takes the earlier ones back. An episode that was judged alike stays, if it reaches further than these.
  judge(title, lines, verdict, entries) {
    const outdated = [...this.overlapping(lines)].filter(
      ([line, { mark, shared }]) => mark.verdict !== verdict || shared.size === line.alerts.length,
    );
    const [dropped, pressed] = [new Set(outdated.map(([line]) => line)), new Set(lines)];
    if (verdict) this.add(title, verdict, lines);
    // A new model may have split an episode, and its other pieces keep their verdict.
    for (const entry of dropped.size ? entries : []) {
      for (const line of entry.lines.filter((each) => !pressed.has(each))) {
        const latest = line.alerts.map((alert) => this.about(line, alert).at(-1));
        const isWhole = latest.every((old) => old && old.mark.verdict === latest[0].mark.verdict);
        if (isWhole && latest.some((old) => dropped.has(old.line))) this.add(entry.label, latest[0].mark.verdict, [line]);
      }
    }
    for (const mark of new Set(outdated.map(([, old]) => old.mark))) {
      this.rewrite(mark, mark.lines.filter((line) => !dropped.has(line)));
    }
    this.load();
  }

  allow(title, rule, isAllowed) {
    if (!isAllowed) for (const mark of this.all.filter((each) => each.rule === rule)) this.rewrite(mark, []);
    else if (!this.rules.has(rule)) this.add(title, "allowed", [], rule);
    this.load();
  }

  // A file may have been renamed since its alerts were marked, and this page knows where they are now.
  relocate(entries) {
    const moved = new Set();
    for (const line of this.inputs && this.places.size ? entries.flatMap((entry) => entry.lines) : []) {
      for (const [old, { mark, shared }] of this.overlapping([line])) {
        const isAllHere = shared.size === old.alerts.length || !cellOf(mark, old, "lines").includes("; ");
        if (old.inputs === this.inputs || !isAllHere) continue;
        const located = (name, at) => (LOCATING.includes(name) ? cellOf(this.round, line, name) : null) ?? old.cells[at];
        Object.assign(old, { cells: mark.columns.map(located), checksum: line.checksum, inputs: this.inputs });
        moved.add(mark);
      }
    }
    for (const mark of moved) this.rewrite(mark, mark.lines);
  }

  feedback() {
    const judged = this.all.filter((mark) => mark.lines.length);
    const columns = [...new Set(judged.flatMap((mark) => mark.columns))];
    const rounds = new Map();
    const text = (mark, line) => {
      const round = JSON.stringify([mark.features, mark.columns, line.inputs]);
      if (!rounds.has(round)) rounds.set(round, rounds.size + 1);
      const cells = columns.map((name) => cellOf(mark, line, name));
      const windows = mark.hasEpisodes ? line.alerts.map((alert) => alert.join(":")).join(" ") : "";
      return [...cells, windows, rounds.get(round), mark.time, mark.verdict].join(",");
    };
    const header = [...columns, "judged_windows", "mark_round", "mark_time", "verdict"].join(",");
    return [header, ...judged.flatMap((mark) => mark.lines.map((line) => text(mark, line)))];
  }
}

// Pages of ocad used to keep one list of names and verdicts. A name was an entity's title, or an entry's first line.
// The lists stay as they are. It returns the marks about this data that cannot be tied to what was judged.
function takeOver(marks, index, entries) {
  const lists = marks.shelf.stored(`ocad ${location.pathname} ocad: `);
  if (!lists.size) return [];
  const taken = new Set(marks.shelf.all().map(([key]) => key));
  const titles = new Map(entries.map((entry) => [entry.title, entry]));
  const seen = new Set([...index.titles, ...index.quiet.names, ...index.allowed]);
  const fingerprints = new Map();
  for (const entry of entries) {
    for (const line of entry.lines) {
      fingerprints.set(line.cells.at(-1), [...(fingerprints.get(line.cells.at(-1)) ?? []), { entry, line }]);
    }
  }
  const byLine = (name) => {
    const where = ["line", "episode_start", "episode_end"].filter((each) => marks.round.columns.includes(each));
    const isSame = ({ line }) => where.every((each) => name.includes(`,${cellOf(marks.round, line, each)},`));
    return fingerprints.get(name.split(",").at(-1))?.find(isSame);
  };
  const ruleOf = (name, isOwn) => {
    const isPlain = /^(?:[A-Za-z_][\w.@-]*|\d+(?:\.\d+){3}|[0-9a-f:]+)$/.test(name);
    return titles.get(name)?.rule ?? (index.ruleStart && isPlain && (isOwn || seen.has(name)) && index.ruleStart + name);
  };
  const untied = [];
  for (const [title, list] of lists) {
    const isOwn = `ocad: ${title}` === document.title;
    for (const [name, verdict] of Array.isArray(list) ? list : []) {
      const key = `taken ${JSON.stringify([title, name, verdict])}`;
      if (taken.has(key)) continue;
      const found = byLine(name);
      const rule = verdict === "allowed" && (found ? found.entry.rule : ruleOf(name, isOwn));
      if (rule) marks.allow((found?.entry ?? titles.get(name))?.label ?? name, rule, true);
      else if (found && verdict !== "allowed") {
        if (!marks.verdicts(found.line).some(Boolean)) marks.add(found.entry.label, verdict, [found.line]);
      } else {
        if (isOwn || seen.has(name)) untied.push({ name, verdict, key });
        continue;
      }
      if (!marks.shelf.refuses) marks.shelf.put(key, {}); // so that it does not come back once it is removed
    }
  }
  marks.load();
  return untied;
}
