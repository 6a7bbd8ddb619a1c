// The view lives in the address, and every part of the page is drawn from that alone.
// Whatever comes from the data enters the page as a text node, and so never as markup.
const data = JSON.parse(document.getElementById("page-data").textContent);
const sets = new Map(data.sets);
const $ = (id) => document.getElementById(id);
const counted = (number) => number.toLocaleString("en");
const view = () => new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : { at: location.hash.slice(1) });

function addressWith(changes) {
  const next = view();
  for (const [key, value] of Object.entries(changes)) value ? next.set(key, value) : next.delete(key);
  return `#${next}`;
}

// A `passing` change, such as a letter typed, is no stop for Back.
function change(changes, passing = false) {
  history[passing ? "replaceState" : "pushState"](null, "", addressWith(changes));
  draw();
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

function term(words) {
  return Object.hasOwn(data.terms, words) ? Object.assign(make("dfn", "", words), { title: data.terms[words], tabIndex: 0 }) : words;
}

// Fills the list whose id is a key of the view, from [value, label] pairs, and returns the value that it has.
function offer(id, options, fallback) {
  const values = options.map(([value]) => value);
  const chosen = [view().get(id), fallback, values[0]].find((value) => values.includes(value));
  const known = JSON.stringify(options);
  if ($(id).offered !== known) $(id).replaceChildren(...options.map(([value, label]) => new Option(label ?? value, value)));
  Object.assign($(id), { offered: known, value: chosen });
  return chosen;
}

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const packed = async (owner, place) => (await unpack(owner.packs[Math.floor(place / data.pack)]))[place % data.pack];

function textOf(value) {
  return value && typeof value === "object" ? Object.values(value).map(textOf).join(" ") : typeof value === "string" ? value : "";
}

// The text of each of the owner's cases. It is unpacked at the first search.
function textsOf(owner) {
  const read = async (pack) => (await unpack(pack)).map((one) => textOf({ ...one, tools: null }).toLowerCase());
  return (owner.texts ??= Promise.all(owner.packs.map(read)).then((packs) => packs.flat()));
}

function wordsIn(id) {
  const text = view().get(id) ?? "";
  if ($(id).value !== text) $(id).value = text;
  return text.toLowerCase().split(/\s+/).filter(Boolean);
}
