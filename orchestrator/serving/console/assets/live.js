// Keeping a page up to date, and saying so when that fails.

const POLL_MS = 300, SLOW_MS = 5000, COUNT_MS = 2000;
/** It holds the token. */
const home = `/${location.pathname.split("/")[1]}`;

const pathOf = (id) => `runs/${encodeURIComponent(id)}`;
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

/** Throws an error whose message is for the user. */
async function ask(path, options) {
  const response = await fetch(`${home}/api/${path}`, options).catch(() => {
    throw new Error("The console does not answer. If it was started again, open its new address.");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  const cause = isJson ? (await response.json()).error : await response.text();
  throw new Error(response.status === 503 ? `The store does not answer. ${cause}` : cause);
}

const read = async (path, query) => (await ask(`${path}?${new URLSearchParams(query)}`)).json();

function showTrouble(words) {
  refill(byId("trouble"), words, () => words && `${words} This page keeps trying.`).hidden = !words;
}

// A click is lost if its target is redrawn between the press and the release.
let isPressed = false;
addEventListener("pointerdown", () => (isPressed = true));
for (const kind of ["pointerup", "pointercancel", "contextmenu", "blur"]) addEventListener(kind, () => (isPressed = false));

/** Calls `show` with what `look` gives, again and again. It rests while the page is out of sight. */
async function follow(look, show) {
  for (let isFirst = true; ; isFirst = false) {
    if (isFirst || !document.hidden) {
      const slow = setTimeout(showTrouble, SLOW_MS, "The store is slow to answer.");
      try {
        const data = await look().finally(() => clearTimeout(slow));
        while (isPressed) await sleep(50);
        showTrouble("");
        show(data);
        document.body.ariaBusy = Boolean(data.isBehind);
        if (data.isBehind) continue;
      } catch (error) {
        showTrouble(error.message);
      }
    }
    await sleep(POLL_MS);
  }
}

/** The page's filters, which its address keeps. */
const filters = () => new URLSearchParams(location.search);

function setFilters(changes) {
  const all = Object.entries({ ...Object.fromEntries(filters()), ...changes }).filter(([, value]) => value);
  history.replaceState(null, "", `?${new URLSearchParams(all)}`);
}

function bindFilter(input, name) {
  input.value = filters().get(name) ?? "";
  input.oninput = () => setFilters({ [name]: input.value.trim(), before: "" });
}

async function countRequests() {
  for (;;) {
    const counted = !document.hidden && (await read("count").catch(() => null));
    if (counted) refill(byId("count"), counted, () => counted.count > 0 && badge("waiting", `${counted.count}${counted.hasMore ? "+" : ""}`));
    await sleep(COUNT_MS);
  }
}

for (const link of byId("pages").children) if (link.pathname === location.pathname) link.ariaCurrent = "page";
countRequests();
