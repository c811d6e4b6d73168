// Citations: in a text, in the list of its sources, and opened.

const VERDICTS = {
  ok: "The source was read; that does not prove the claim.",
  "no such file": "There is no such file.",
  "no such line": "The file has no such line.",
  "never read": "These lines were never shown to the agent.",
  misquoted: "The quote beside this citation is not in these lines.",
};

/** For each path, its folders that can be left out with no other path then looking the same. */
function needlessFolders(paths) {
  const endings = (path) => path.split("/").map((_, i, parts) => parts.slice(i).join("/")).reverse();
  const unique = [...new Set(paths)];
  const owners = Map.groupBy(unique.flatMap(endings), (ending) => ending);
  return new Map(unique.map((path) => {
    const shortest = endings(path).find((ending) => owners.get(ending).length === 1) ?? path;
    return [path, path.includes("://") ? "" : path.slice(0, -shortest.length)];
  }));
}

/** The `folder` is out of sight, but is still there to be copied or read aloud. */
function cite(citation, folder = "", label = citation.text) {
  const hidden = label.startsWith(folder) ? folder : "";
  const attributes = {
    class: citation.status === "ok" ? "cite" : "cite bad", title: citation.text, onclick: () => openCitation(citation),
  };
  return el("button", attributes, hidden && el("span", "folder", hidden), label.slice(hidden.length));
}

const lineRange = ({ start, end }) => `${start}${end > start ? `-${end}` : ""}`;

/** Each file that is cited, with its lines. */
function sources(citations) {
  const files = [...Map.groupBy(citations, (citation) => citation.path)];
  const file = ([path, cited]) => {
    const name = path.split("/").at(-1);
    const distinct = new Map(cited.map((citation) => [`${citation.text} ${citation.status}`, citation]));
    return el("li", {},
      el("span", "mono", el("span", "muted", path.slice(0, path.length - name.length)), el("wbr", {}), name),
      [...distinct.values()].map((citation) => cite(citation, "", citation.end ? lineRange(citation) : "open")));
  };
  return files.length > 0 && el("aside", "sources",
    el("div", {}, el("h3", {}, "Sources ", el("span", "muted", exact(files.length))), el("ul", {}, files.map(file))));
}

function openCitation(citation) {
  const { path, start, end, status, lines, agent, others, programs = [] } = citation;
  const dialog = byId("citation");
  fill(dialog,
    el("header", {},
      el("h2", "mono", end ? `${path}:${lineRange({ start, end })}` : path),
      badge(status === "ok" ? "done" : "failed", status),
      el("button", { class: "control end", onclick: () => dialog.close() }, "Close")),
    el("div", "inset",
      el("p", "muted", VERDICTS[status], lines.text && ` The lines, as ${agent ? `${agent} read them` : "they were then"}:`,
        programs.length > 0 && " A program read the file."),
      citedLines(citation),
      programs.map(({ code, output }) => [
        el("h3", {}, "The program"), numbered(code.text, 1, "code"), cutNote(code),
        el("h3", {}, "Its output"), excerpt(output, "result")])),
    others.map((other) => row("", el("span", "gist", `${other.agent} read other text in these lines`), () => citedLines(other))));
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  dialog.showModal();
}

const citedLines = ({ lines, start, unkept }) => lines.text && [
  numbered(lines.text, start), cutNote(lines),
  unkept > 0 && el("p", "cut", `It goes on for ${counted(unkept, "more line")}, which a citation does not keep.`)];

function citationFigure(agents) {
  const all = sum(agents, (agent) => sum(Object.values(agent.citations), Number));
  const count = (status) => sum(agents, (agent) => agent.citations[status] ?? 0);
  const bad = Object.keys(VERDICTS).filter((status) => status !== "ok" && count(status));
  const note = bad.map((status) => `${exact(count(status))} ${status}`).join(", ");
  return all > 0 && figure("Citations ok", `${exact(count("ok"))} of ${exact(all)}`,
    note && el("span", "alarm", note));
}
