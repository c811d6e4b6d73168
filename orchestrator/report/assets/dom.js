// Making elements, and wording numbers. Text only ever enters the page as text nodes.

/** The run that the page shows, if it shows one. */
let run;

const byId = (id) => document.getElementById(id);

// Control codes, the marks that reorder text, and what stands for bytes that are not UTF-8.
const UNPRINTABLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]/gu;
const printable = (text) => text.replaceAll("\r\n", "\n").replace(UNPRINTABLE, "\ufffd");

/** Replaces the children. Lists are flattened, and what is null, false or empty is left out. */
function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(typeof child === "string" ? printable(child) : child);
  return node;
}

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, printable(`${value}`));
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

/** Fills a node, unless it was last filled from the same `data`. So what is open or selected stays so. */
function refill(node, data, draw) {
  const stamp = JSON.stringify(data ?? null);
  if (node.stamp !== stamp) keepingFocus(() => fill(node, draw()));
  return Object.assign(node, { stamp });
}

/** Gives a node one child for each item, and draws only those that are new or have changed. */
function reconcile(node, items, draw, keyOf) {
  const old = new Map([...node.children].map((child) => [child.key, child]));
  const children = items.map((item, index) => {
    const key = keyOf(item, index), stamp = JSON.stringify(item), known = old.get(key);
    if (known?.stamp === stamp) return known;
    return Object.assign(draw(item), { key, stamp }, known?.open && { open: true });
  });
  keepingFocus(() => {
    for (const child of [...node.children]) if (!children.includes(child)) child.remove();
    children.forEach((child, i) => node.children[i] === child || node.insertBefore(child, node.children[i] ?? null));
  });
}

/** If `change` replaces the element that has the focus, its successor gets it. */
function keepingFocus(change) {
  const path = [];
  for (let node = document.activeElement; node?.parentElement; node = node.parentElement) {
    path.unshift([node, [...node.parentElement.children].indexOf(node)]);
  }
  change();
  if (path.at(-1)?.[0].isConnected ?? true) return;
  const successor = path.reduce((parent, [node, index]) => {
    if (node.isConnected) return node;
    const children = [...(parent?.children ?? [])];
    return node.key === undefined ? children[index] : children.find((child) => child.key === node.key);
  }, null);
  successor?.focus({ preventScroll: true });
}

/** A name that loses its middle if it has too little room, as names may differ at either end. */
function elided(name) {
  const letters = [...name], half = Math.ceil(letters.length / 2);
  return el("span", { class: "elided mono", role: "img", "aria-label": name }, // or it is read as two words

    el("span", {}, letters.slice(0, half).join("")), el("span", {}, el("bdi", { dir: "ltr" }, letters.slice(half).join(""))));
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
function cutNote({ cut, path }, id = run?.id) {
  if (!cut) return null;
  const where = path && [" They are in ", el("code", {}, path), "."];
  const command = id && [" ", el("code", {}, `jitney report ${id} --full`), " keeps all."];
  return el("p", "cut", `${counted(cut, "more character")} cut.`, where, command);
}

const excerpt = (piece, kind = "") => piece.text && [el("pre", kind, piece.text), cutNote(piece)];

const numbered = (text, start, kind = "") =>
  el("pre", `numbered ${kind}`, text.split("\n").map((line, i) => el("span", { "data-line": start + i }, `${line}\n`)));

const DIFF_LINES = { "+": "added", "-": "removed", "@": "muted" };

function diffOf(piece) {
  const line = (text) => el("span", /^(\+\+\+|---|diff) /.test(text) ? "file" : DIFF_LINES[text[0]] ?? "", `${text}\n`);
  return [el("pre", { class: "diff", tabindex: 0 }, piece.text.trimEnd().split("\n").map(line)), cutNote(piece)];
}

/** An approval, a question or a signal that a run waits for. `answers` are the ways to give it. */
function requestBlock(request, answers) {
  return el("div", "request",
    el("h3", {}, request.title), request.isDiff ? diffOf(request) : excerpt(request), answers);
}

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
  const last = () => Math.max(Math.floor((items.length - 1) / PAGE_ROWS) * PAGE_ROWS, 0);
  const button = (label, to) =>
    el("button", { class: "control", onclick: () => reveal(clamp(to(), 0, last())) }, label);
  const pager = el("div", "pager", place,
    button("First", () => 0), button("Previous", () => first - PAGE_ROWS),
    button("Next", () => first + PAGE_ROWS), button("Last", last));

  function update(latest) {
    items = latest;
    first = Math.min(first, last());
    const page = items.slice(first, first + PAGE_ROWS);
    reconcile(rows, page, draw, (_, index) => first + index);
    fill(place, `${exact(first + 1)}–${exact(first + page.length)} of ${exact(items.length)}`);
    pager.hidden = !last();
  }

  function reveal(index) {
    first = index - (index % PAGE_ROWS);
    update(items);
    rows.scrollTop = 0;
    return rows.children[index - first];
  }

  update(items);
  return { node: el("div", {}, rows, pager), reveal, update };
}

function offerThemes() {
  let isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const button = fill(byId("theme"), isDark ? "Light" : "Dark");
  button.onclick = () => {
    isDark = !isDark;
    document.documentElement.style.colorScheme = isDark ? "dark" : "light";
    fill(button, isDark ? "Light" : "Dark");
  };
}

offerThemes();
