// What a search finds, and the times that a filter means.

const TIMES = /\d{4}-\d\d-\d\d(?:t[\d:.+-]+z?)?|(?<![\d.:])\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?![\d:])/g;
const plain = (text) => text.toLowerCase().replace(/(?<=\d),(?=\d{3}(?!\d))/g, "");

// Some of an entry's text. `value` is what a single word is looked for in, and `isLocation` marks a time or a line.
function passage(where, shown, value = shown, isLocation = false) {
  return { where, shown, value: plain(value), isLocation };
}

function passagesOf({ title, node, parts }) {
  const all = (selector) => [...(node?.querySelectorAll(selector) ?? [])];
  const ofField = (field) =>
    passage("a record", field.textContent, field.lastChild.textContent, field.matches(".time, .place"));
  return [
    passage("its name", title),
    ...all(".sentence").map((each) => passage("its summary", each.textContent)),
    ...all(".reasons li").map((each) => passage("a reason", each.textContent)),
    ...all(".records span").map(ofField),
    ...all("h4").map((each) => passage("an episode", each.textContent, each.textContent, true)),
    ...parts.flatMap((part) => part.reasons.map((name) => passage("a reason", name))),
  ];
}

class Search {
  constructor(typed) {
    this.typed = typed.trim().toLowerCase();
    this.text = plain(this.typed);
    // A bare number is a port or an amount, and no part of a longer number, an address or a time.
    this.number = /^\d+$/.test(this.text) ? new RegExp(`(?<!\\d|\\d\\.)${this.text}(?!\\d|\\.\\d*[1-9])`) : null;
  }

  is(title) {
    return title.length === this.typed.length && title.toLowerCase() === this.typed;
  }

  among(passages) {
    return passages.find(({ shown, value, isLocation }) => {
      if (this.number) return !isLocation && value.includes(this.text) && this.number.test(value.replace(TIMES, " "));
      return value.includes(this.text) || (this.text.includes(" ") && plain(shown).includes(this.text));
    });
  }
}

// In seconds on the page's clock. A time that stops short, such as 2024-04-20, is all of that day. Null if it is none.
function period(typed) {
  if (!typed.trim()) return { start: -Infinity, end: Infinity };
  const found = /^(\d{4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ]+(\d\d?)(?::(\d\d)(?::(\d\d))?)?)?)?)?[-T: ]?$/i.exec(typed.trim());
  if (!found) return null;
  const parts = found.slice(1).filter(Boolean).map(Number);
  const seconds = ([year, month = 1, ...rest]) => Date.UTC(year, month - 1, ...rest) / 1000;
  const asRead = new Date(1000 * seconds(parts)).toISOString().split(/\D/).map(Number);
  if (parts.some((each, at) => each !== asRead[at])) return null;
  return { start: seconds(parts), end: seconds([...parts.slice(0, -1), parts.at(-1) + 1]) };
}
