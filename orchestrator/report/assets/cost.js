// Cost, by the four kinds of token. A bill maps each kind to its tokens and dollars.

const KINDS = { cache_read: "Cache read", cache_write: "Cache write", input: "Input", output: "Output" };
const TOKENS = 0, DOLLARS = 1;

const billed = (agents, kind, unit) => sum(agents, (agent) => agent.bill[kind]?.[unit] ?? 0);
const billedInAll = (agents, unit) => sum(Object.keys(KINDS), (kind) => billed(agents, kind, unit));

/** A bar with a colour for each kind, which is full when they come to `whole`. */
function stack(agents, unit, whole, kinds = Object.keys(KINDS)) {
  return el("span", "stack", kinds.map((kind) => {
    const share = billed(agents, kind, unit) / whole;
    return share > 0 && el("i", { class: kind, style: { width: percent(share) } });
  }));
}

function showCost() {
  const byModel = run.costByModel.length > 1 && el("table", "bill models", el("tbody", {},
    run.costByModel.map(([model, cost]) => el("tr", {}, el("th", { scope: "row" }, model), el("td", "number", dollars(cost))))));
  refill(byId("cost"), [run.bill, run.children.length], () =>
    [el("header", {}, el("h2", {}, run.children.length ? "Cost of its own calls" : "Cost of the run")), el("div", "inset", costTable([run]), byModel)]);
}

function costTable(agents) {
  const cost = billedInAll(agents, DOLLARS), tokens = billedInAll(agents, TOKENS);
  const line = (name, count, price, bar) => el("tr", {},
    el("th", { scope: "row" }, name),
    el("td", "share", bar),
    el("td", "number", exact(count)),
    el("td", "number", dollars(price)));
  // With a model that has no price, the bars are of tokens.
  const [unit, whole] = cost ? [DOLLARS, cost] : [TOKENS, tokens];
  const kinds = Object.entries(KINDS).map(([kind, name]) => line(
    [el("i", `swatch ${kind}`), name], billed(agents, kind, TOKENS), billed(agents, kind, DOLLARS),
    stack(agents, unit, whole, [kind])));
  return el("table", "bill",
    el("thead", {}, el("tr", {},
      el("td", { colspan: 2 }), el("th", "number", "Tokens"), el("th", "number", "Cost"))),
    el("tbody", {}, kinds),
    el("tfoot", {}, line("Total", tokens, cost, stack(agents, unit, whole))));
}
