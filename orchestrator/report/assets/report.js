// The report: all its data is in the page, and it offers commands where the console has buttons.

const load = (name) => JSON.parse(byId(`data-${name}`).textContent);

const viewer = {
  detailsOf: async (agent) => load(agent.position),
  answersTo: (request) => el("pre", "", request.command),
  linkTo: (id, label) => label,
  actionsFor: () => null,
};

const overview = load("run");
const written = new Date(overview.written * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
fill(byId("written"), `As of ${written}`);
showRun(overview, overview.written);
