// An answer or a finding, and the citations in it.

const VERDICTS = {
  ok: "The source was read; that does not prove the claim.",
  "no such file": "There is no such file.",
  "no such line": "The file has no such line.",
  "never read": "These lines were never shown to the agent.",
  misquoted: "The quote beside this citation is not in these lines.",
};

function prose(written) {
  const { tree, citations } = written;
  const draw = (node) => {
    if (typeof node === "string") return node;
    const [tag, attributes, ...children] = node;
    if (tag === "cite") return cite(citations[attributes.index]);
    const link = tag === "a" && { target: "_blank", rel: "noreferrer", title: attributes.href };
    return el(tag, { ...attributes, ...link }, children.map(draw));
  };
  // Each bad one is listed too, as it may be in a part that was cut, or far down.
  const bad = citations.filter((citation) => citation.status !== "ok");
  const listed = bad.length > 0 && el("p", "cut", "Unverified: ",
    bad.map((citation) => [cite(citation), ` ${citation.status}. `]));
  return el("div", { class: "prose", tabindex: 0 }, draw(tree), cutNote(written), listed);
}

function cite(citation) {
  const kind = citation.status === "ok" ? "cite" : "cite bad";
  return el("button", { class: kind, onclick: () => openCitation(citation) }, citation.text);
}

function openCitation({ path, start, end, status, lines }) {
  const dialog = byId("citation");
  const numbered = lines.text.split("\n").map((line, i) =>
    el("span", { "data-line": start + i }, `${line}\n`));
  fill(dialog,
    el("header", {},
      el("h2", "mono", end ? `${path}:${start}${end > start ? `-${end}` : ""}` : path),
      badge(status === "ok" ? "done" : "failed", status),
      el("button", { class: "control end", onclick: () => dialog.close() }, "Close")),
    el("div", "inset",
      el("p", "muted", VERDICTS[status], lines.text && " The lines, as they were then:"),
      lines.text && el("pre", "numbered", numbered),
      cutNote(lines)));
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  dialog.showModal();
}

function citationFigure(agents) {
  const all = sum(agents, (agent) => sum(Object.values(agent.citations), Number));
  const count = (status) => sum(agents, (agent) => agent.citations[status] ?? 0);
  const bad = Object.keys(VERDICTS).filter((status) => status !== "ok" && count(status));
  const note = bad.map((status) => `${exact(count(status))} ${status}`).join(", ");
  return all > 0 && figure("Citations ok", `${exact(count("ok"))} of ${exact(all)}`,
    note && el("span", "alarm", note));
}
