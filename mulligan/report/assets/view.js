// The view lives in the address, and every part of the page is drawn from that alone.
// Whatever comes from the data enters the page as a text node, and so never as markup.
const data = JSON.parse(document.getElementById("page-data").textContent);
const sets = new Map(data.sets);
const $ = (id) => document.getElementById(id);
const counted = (number) => number.toLocaleString("en");
const several = (number, noun) => `${counted(number)} ${noun}${number === 1 ? "" : "s"}`;
const view = () => new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : { at: location.hash.slice(1) });

function addressWith(changes) {
  const next = view();
  for (const [key, value] of Object.entries(changes)) value ? next.set(key, value) : next.delete(key);
  return `#${next}`;
}

// The reader has changed a control of the section `at`. A `passing` change, such as a letter typed, is no stop for Back.
function change(at, changes, passing = false) {
  history[passing ? "replaceState" : "pushState"](null, "", addressWith({ at, ...changes }));
  draw(at);
}

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function link(changes, ...children) {
  return Object.assign(make("a", "", ...children), { href: addressWith(changes) });
}

const meaningOf = (words) => (Object.hasOwn(data.terms, words) ? data.terms[words] : "");

function term(words, meaning = meaningOf(words)) {
  return meaning ? Object.assign(make("dfn", "", words), { title: meaning, tabIndex: 0 }) : words;
}

// Fills a list from [value, label] pairs, and selects one of them.
function fill(id, options, value) {
  const known = JSON.stringify(options);
  if ($(id).offered !== known) $(id).replaceChildren(...options.map(([one, label]) => new Option(label ?? one, one)));
  Object.assign($(id), { offered: known, value, shown: value });
}

// One drawing of a section. It notes what the section shows, and what the address asks for that the report lacks.
class Drawing {
  shown = {};
  lacking = [];

  constructor(section, byHand, outdated) {
    Object.assign(this, { section, byHand, outdated });
  }

  // Returns the address's value for a key if it is among `values`, and otherwise the fallback or the first of them.
  pick(key, noun, values, fallback) {
    const asked = view().get(key);
    if (asked && !values.includes(asked)) this.lacks(`${noun} "${asked}"`);
    return (this.shown[key] = [asked, fallback, values[0]].find((value) => values.includes(value)));
  }

  // The same, for a key that has a list of [value, label] pairs on the page.
  offer(key, noun, options, fallback) {
    fill(key, options, this.pick(key, noun, options.map(([value]) => value), fallback));
    return this.shown[key];
  }

  lacks(what) {
    if (!this.byHand) this.lacking.push(what);
  }

  // Says what is lacking, or else writes all that is shown into the address, so that no link depends on a default.
  finish() {
    const warning = `This link asks for ${this.lacking.join(" and ")}, which this report does not have. The link may be from another run, or from before the policies were evaluated again.`;
    Object.assign($(`${this.section}-lacking`), { hidden: !this.lacking.length, textContent: warning });
    const address = addressWith({ at: this.section, ...this.shown });
    if (view().get("at") === this.section && !this.lacking.length && address !== location.hash) history.replaceState(null, "", address);
    return address;
  }
}

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const packed = async (owner, place) => (await unpack(owner.packs[Math.floor(place / data.pack)]))[place % data.pack];

function textOf(value) {
  return value && typeof value === "object" ? Object.values(value).map(textOf).join(" ") : typeof value === "string" ? value : "";
}

// Returns the lower-case text of each of the owner's cases, by episode. It is unpacked at the first search.
function textsOf(owner) {
  const texts = ({ episodes, opening, candidates }) =>
    Object.fromEntries(Object.entries(episodes ?? { candidates }).map(([title, own]) => [title, textOf([opening, own]).toLowerCase()]));
  const read = async (pack) => (await unpack(pack)).map(texts);
  return (owner.texts ??= Promise.all(owner.packs.map(read)).then((packs) => packs.flat()));
}

function wordsIn(id) {
  const text = view().get(id) ?? "";
  if ($(id).value !== text) $(id).value = text;
  return text.toLowerCase().split(/\s+/).filter(Boolean);
}
