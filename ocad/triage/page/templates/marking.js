// The buttons that mark and save, and what the page says of the marks.

const VERDICTS = { true: "True", false: "False", allowed: "Allowed" };

class Marking {
  constructor(index, entries) {
    this.entries = entries.filter((entry) => entry.lines);
    this.marks = new Marks(index.feedback);
    this.groups = new Map();
    this.untied = takeOver(this.marks, index, this.entries);
    this.marks.relocate(this.entries);
    byId("save-feedback").onclick = () => this.change(() => save("feedback.csv", this.marks.feedback()));
    byId("save-allow").onclick = () => this.change(() => save("allow.txt", [...this.marks.rules]));
    let pending;
    addEventListener("storage", () => {
      clearTimeout(pending);
      pending = setTimeout(() => this.change(() => {}));
    });
    this.show();
  }

  // Another tab may have marked since this one last looked.
  change(action) {
    this.marks.load();
    action();
    this.marks.load();
    this.show();
  }

  press(entry, value, isUndone) {
    const { marks } = this;
    // Rows share their host's rule, and a verdict on one is no change of mind about another.
    const isOwnRule = marks.all.some((mark) => mark.rule && mark.rule === entry.rule && mark.title === entry.label);
    if (value === "allowed" || isOwnRule) marks.allow(entry.label, entry.rule, value === "allowed" && !isUndone);
    if (value === "allowed" && isUndone) return;
    // While some of its alerts are new, a press is about those, and the earlier verdicts stand.
    const open = entry.lines.filter((line) => !marks.verdicts(line).every(Boolean));
    if (value === "allowed" && open.length) return;
    const verdict = value === "allowed" || isUndone ? null : value;
    marks.judge(entry.label, verdict && open.length ? open : entry.lines, verdict, this.entries);
  }

  buttons(entry) {
    const group = element("span", "marks", "", element("span", "minor", ""));
    for (const [value, label] of Object.entries(VERDICTS)) {
      const onclick = ({ target }) => {
        this.change(() => this.press(entry, value, target.ariaPressed === "true"));
        group.parentElement.after(byId("saving")); // it stays where it is on the screen, and comes next for the Tab key
      };
      if (value !== "allowed" || entry.rule) group.append(Object.assign(element("button", "", label), { value, onclick }));
    }
    this.groups.set(entry, group);
    this.showEntry(entry, group);
    return group;
  }

  showEntry(entry, group) {
    const verdicts = entry.lines.flatMap((line) => this.marks.verdicts(line));
    const count = (verdict) => verdicts.filter((each) => each === verdict).length;
    const isOn = (value) => (value === "allowed" ? this.marks.rules.has(entry.rule) : count(value) === verdicts.length);
    for (const button of group.querySelectorAll("button")) button.ariaPressed = String(isOn(button.value));
    const counts = { true: count("true"), false: count("false") };
    counts["not judged"] = entry.alerts - counts.true - counts.false;
    const parts = Object.entries(counts).filter(([, each]) => each);
    const told = parts.map(([words, each]) => `${each.toLocaleString("en")} ${words}`).join(", ");
    group.firstChild.textContent = parts.length > 1 ? `Alerts: ${told}` : "";
  }

  show() {
    const { all, rules, shelf } = this.marks;
    for (const [entry, group] of this.groups) this.showEntry(entry, group);
    const count = (verdict) => all.filter((mark) => mark.verdict === verdict).length;
    byId("marked").textContent = `Marked ${count("true")} true, ${count("false")} false and ${rules.size} allowed.`;
    byId("unstored").hidden = !shelf.refuses;
    byId("saving").hidden = !all.length && !shelf.refuses;
    byId("save-feedback").disabled = !all.some((mark) => mark.lines.length);
    byId("save-allow").disabled = !rules.size;
    this.showEarlier();
  }

  // These have no entry whose buttons could take them back.
  showEarlier() {
    const { marks } = this;
    const here = marks.overlapping(marks.places.size ? this.entries.flatMap((entry) => entry.lines) : []);
    const rules = new Set(this.entries.map((entry) => entry.rule));
    const elsewhere = (mark) => mark.lines.filter((line) => !here.has(line));
    const item = (title, text, remove) => {
      const button = Object.assign(element("button", "", "Remove"), { onclick: () => this.change(remove) });
      return element("li", "", "", element("bdi", "", title), `: ${text} `, button);
    };
    const saved = marks.all.filter((mark) => (mark.rule ? !rules.has(mark.rule) : elsewhere(mark).length));
    const items = saved.map((mark) => {
      const alerts = elsewhere(mark).flatMap((line) => line.alerts).length;
      const what = `${VERDICTS[mark.verdict]}${alerts ? `, for ${counted(alerts, "alert")}` : ""}`;
      const remove = () => marks.rewrite(mark, mark.lines.filter((line) => here.has(line)));
      return item(mark.title, `${what}. Marked on ${mark.time.slice(0, 10)}.`, remove);
    });
    for (const old of this.untied) {
      const text = `${VERDICTS[old.verdict]}, from an older page. Which alerts it was about is not known, so it is not saved.`;
      const remove = () => {
        marks.shelf.put(old.key, {});
        this.untied = this.untied.filter((each) => each !== old);
      };
      items.push(item(old.name, text, remove));
    }
    byId("earlier").hidden = !items.length;
    byId("earlier").querySelector("summary").textContent = `${counted(items.length, "earlier mark")}, not shown in the list`;
    byId("earlier").querySelector("ul").replaceChildren(...items);
  }
}

function save(name, lines) {
  const href = URL.createObjectURL(new Blob([lines.join("\n") + "\n"], { type: "text/plain" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}
