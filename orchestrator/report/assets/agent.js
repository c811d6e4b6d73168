// The chosen agent. Its details are parsed only now, which keeps a large page quick to open.

let chosenTab;

function showAgent(agent) {
  const { brief, finding, entries } = load(agent.position);
  const journal = paged(entries, entryRow);
  const nothing = (words) => el("p", "inset muted", words);
  const isAnswer = finding && JSON.stringify(finding.tree) === JSON.stringify(run.answer?.tree);
  const panels = tabs({
    ...(agent.id !== "lead" && { Finding: finding ? prose(finding) : nothing("Nothing written yet.") }),
    Turns: entries.length ? journal.node : nothing("It has taken no turn."),
    Cost: el("div", "inset", costTable([agent])),
    Brief: el("div", "inset", excerpt(brief, "said")),
  }, run.isWorkflow && isAnswer && "Turns"); // the answer is on the page already

  function openTurn(turn) {
    panels.select("Turns");
    const found = journal.reveal(entries.indexOf(turn));
    found.open = true;
    found.firstChild.focus({ preventScroll: true });
    found.parentNode.scrollTop = found.offsetTop;
    found.firstChild.scrollIntoView({ block: "nearest" });
  }

  const compressions = [
    agent.clearings && counted(agent.clearings, "clearing"),
    agent.summaries && counted(agent.summaries, "summary", "summaries"),
  ].filter(Boolean);
  fill(byId("agent"),
    el("header", {}, el("h2", "mono", agent.id), badge(agent.status),
      agent.reused && badge("reused"), el("span", "muted end", agent.model)),
    agent.cause && el("p", `callout ${agent.status}`, agent.cause),
    agent.reused && el("p", "callout reused", `Its finding was reused from run ${agent.reused}, at no cost.`),
    el("dl", "figures",
      figure("Turns", exact(agent.turns), compressions.length && `with ${compressions.join(", ")}`),
      agent.peak > 0 && figure("Peak context", compact(agent.peak), `of ${compact(agent.budget)}`),
      agent.started && figure("Time", duration(agent.seconds)),
      figure("Cost", dollars(agent.cost)),
      citationFigure([agent])),
    contextChart(entries, openTurn),
    panels.node);
}

/** The tab that was last picked stays picked from one agent to the next. */
function tabs(panels, first) {
  const names = Object.keys(panels);
  const panel = el("div", { role: "tabpanel" });
  const buttons = names.map((name) => el("button", { role: "tab", onclick: () => select(name) }, name));

  function show(name) {
    buttons.forEach((button, i) => {
      button.setAttribute("aria-selected", names[i] === name);
      button.tabIndex = names[i] === name ? 0 : -1;
    });
    panel.setAttribute("aria-label", name);
    fill(panel, panels[name]);
  }

  function select(name) {
    chosenTab = name;
    show(name);
  }

  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const button = buttons.at((buttons.indexOf(event.target) + step) % buttons.length);
    button.focus();
    button.click();
  }

  show(chosenTab in panels ? chosenTab : first || names[0]);
  return { node: [el("div", { role: "tablist", onkeydown }, buttons), panel], select };
}
