// An answer or a finding.

const SHORT_CELL = 18, LONG_CELL = 30;
const OPENING = /[([“‘]{1,3}$/, CLOSING = /^[)\]”’.,;:!?]{1,4}/;

function prose(written) {
  const { tree, citations } = written;
  const folders = needlessFolders(citations.map((citation) => citation.path));

  function draw(node) {
    const [tag, attributes, ...children] = node;
    const link = tag === "a" && { target: "_blank", rel: "noreferrer", title: attributes.href };
    const drawn = el(tag, { ...attributes, ...link }, drawAll(children));
    return tag === "table" ? fitted(drawn) : drawn;
  }

  /** A citation takes the punctuation around it along, so that none is left on a line by itself. */
  function drawAll(nodes) {
    const take = (i, pattern) => {
      const [found] = (typeof nodes[i] === "string" && nodes[i].match(pattern)) || [""];
      if (found) nodes[i] = nodes[i].replace(pattern, "");
      return found;
    };
    const cited = nodes.map((node, i) => {
      const citation = Array.isArray(node) && node[0] === "cite" && citations[node[1].index];
      return citation &&
        el("span", "cited", take(i - 1, OPENING), cite(citation, folders.get(citation.path)), take(i + 1, CLOSING));
    });
    return nodes.map((node, i) => cited[i] || (typeof node === "string" ? node : draw(node)));
  }

  // Each bad one is listed too, as it may be in a part that was cut, or far down.
  const bad = citations.filter((citation) => citation.status !== "ok");
  const listed = bad.length > 0 && el("p", "cut", "Unverified: ",
    bad.map((citation) => [cite(citation), ` ${citation.status}. `]));
  return el("div", "prose", draw(tree), cutNote(written), listed);
}

/** Where a table's columns do not fit side by side, each row becomes a list of labelled cells. */
function fitted(table) {
  const [head, ...rows] = table.rows;
  for (const cell of rows.flatMap((row) => [...row.cells])) {
    cell.dataset.label = head.cells[cell.cellIndex].textContent;
    cell.classList.toggle("short", cell.textContent.length <= SHORT_CELL);
    cell.classList.toggle("long", cell.textContent.length > LONG_CELL);
  }
  const ruler = el("div", {}); // it has no height, so stacking the table does not resize it
  new ResizeObserver(() => {
    table.classList.remove("stacked");
    table.classList.toggle("stacked", rows.length > 0 && table.offsetWidth > ruler.offsetWidth);
  }).observe(ruler);
  return [ruler, table];
}
