// Making elements, and wording numbers. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const load = (name) => JSON.parse(byId(`data-${name}`).textContent);
const run = load("run");

/** Replaces the children. Lists are flattened, and what is null, false or empty is left out. */
function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  return fill(node, children);
}

/** `attributes` may be just the class. */
function el(tag, attributes, ...children) {
  const named = typeof attributes === "string" ? { class: attributes } : attributes;
  return build(document.createElement(tag), named, children);
}

function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of) => items.reduce((top, item) => Math.max(top, of(item)), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const percent = (share) => `${100 * share}%`;

const exact = new Intl.NumberFormat("en").format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const counted = (n, one, many = `${one}s`) => `${exact(n)} ${n === 1 ? one : many}`;
const dollars = (n) => (n && n < 0.0005 ? "<$0.001" : `$${n.toFixed(n && n < 1 ? 3 : 2)}`);

function duration(seconds) {
  if (seconds < 60) return `${+seconds.toFixed(seconds < 1 ? 2 : 1)}s`;
  const [size, large, small, parts] =
    seconds < 3600 ? [1, "m", "s", 60] : seconds < 86400 ? [60, "h", "m", 60] : [3600, "d", "h", 24];
  const whole = Math.round(seconds / size);
  return `${Math.floor(whole / parts)}${large}${whole % parts ? ` ${whole % parts}${small}` : ""}`;
}

/** Multiples of a round step, from 0 to `top`, about `count` of them at most. */
function ticks(top, count, steps = []) {
  const power = 10 ** Math.floor(Math.log10(top / count));
  const step = [...steps, power, 2 * power, 5 * power, 10 * power].find((s) => s >= top / count);
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, i) => i * step);
}

const badge = (status, label = status) => el("span", `badge ${status}`, label);

function figure(label, value, note) {
  return el("div", {}, el("dt", {}, label), el("dd", {}, value, note && el("small", {}, note)));
}

/** Says what was left out of a text, and where it is. */
function cutNote({ cut, path }) {
  if (!cut) return null;
  const where = path && [" They are in ", el("code", {}, path), "."];
  const command = el("code", {}, `jitney report ${run.id} --full`);
  return el("p", "cut", `${counted(cut, "more character")} cut.`, where, " ", command, " keeps all.");
}

const excerpt = (piece, kind = "") => piece.text && [el("pre", kind, piece.text), cutNote(piece)];

const numbered = (text, start, kind = "") =>
  el("pre", `numbered ${kind}`, text.split("\n").map((line, i) => el("span", { "data-line": start + i }, `${line}\n`)));

/** A row that opens. Its body is made when it first does. */
function row(kind, head, body) {
  if (!body) return el("div", `row ${kind}`, el("div", "head", head));
  const details = el("details", `row ${kind}`, el("summary", "head", head));
  details.addEventListener("toggle", () => details.append(el("div", "body", body())), { once: true });
  return details;
}

const PAGE_ROWS = 50;

/** A list that holds one page of rows at a time. `reveal` turns to an item, and gives its row. */
function paged(items, draw) {
  let first = 0;
  const rows = el("div", "rows");
  const place = el("span", "muted");
  const last = Math.floor((items.length - 1) / PAGE_ROWS) * PAGE_ROWS;
  const button = (label, to) =>
    el("button", { class: "control", onclick: () => reveal(clamp(to(), 0, last)) }, label);

  function reveal(index) {
    first = index - (index % PAGE_ROWS);
    const page = items.slice(first, first + PAGE_ROWS);
    fill(rows, page.map(draw));
    fill(place, `${exact(first + 1)}–${exact(first + page.length)} of ${exact(items.length)}`);
    rows.scrollTop = 0;
    return rows.children[index - first];
  }

  reveal(0);
  const pager = last > 0 && el("div", "pager", place,
    button("First", () => 0), button("Previous", () => first - PAGE_ROWS),
    button("Next", () => first + PAGE_ROWS), button("Last", () => last));
  return { node: el("div", {}, rows, pager), reveal };
}
