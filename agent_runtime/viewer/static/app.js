// The bar, the choice of view, and keeping it up to date.
import { comparison, pair } from "./compare.js";
import { choice, fill, h, note, tabs } from "./dom.js";
import { episode } from "./episode.js";
import { showKeys } from "./keys.js";
import { overview } from "./overview.js";
import { get, go, link, route } from "./routes.js";
import { table } from "./table.js";

// A view takes its parameters and a `get`, and gives its element and a function that brings it up to date.
const VIEWS = { overview, episodes: table, episode, compare: comparison, pair };
const TABS = { overview: "Overview", episodes: "Episodes", episode: "Episodes", compare: "Compare", pair: "Compare" };
const POLL_MS = 1500;
const LIVE_SECONDS = 20;

const main = document.querySelector("main");
const live = h("span.live");
let runs = await get("runs", {});
let shown = { aborter: new AbortController() };

const changes = (names) =>
  runs
    .filter((run) => names.includes(run.name))
    .map((run) => run.changed_at)
    .join();

async function show() {
  const { view: asked, params } = route();
  const view = Object.hasOwn(VIEWS, asked) ? asked : "overview";
  const names = runs.map((run) => run.name);
  if (TABS[view] === "Compare") Object.assign(params, { a: params.a ?? names[0], b: params.b ?? names.at(-1) });
  else params.run ??= names[0];
  const used = params.run ? [params.run] : [params.a, params.b];
  shown.aborter.abort();
  document.querySelector("dialog")?.close();
  const current = (shown = { aborter: new AbortController(), used, changes: changes(used) });
  drawBar(view, params, names);
  main.ariaBusy = main.inert = true; // the view that is leaving must not change the address any more
  try {
    const ask = (name, query, ...signals) => get(name, query, AbortSignal.any([current.aborter.signal, ...signals]));
    const { element, title, update } = await VIEWS[view](params, ask);
    if (current !== shown) return;
    fill(main, element);
    document.title = `${title} · agent-runtime`;
    scrollTo(0, history.state?.scroll ?? 0);
    current.update = update;
  } catch (error) {
    if (current !== shown) return;
    fill(main, h(".page", note(error.message, "bad")));
  }
  main.ariaBusy = main.inert = false;
}

function drawBar(view, params, names) {
  const run = params.run ?? params.b;
  const links = [
    ["Overview", link("overview", { run })],
    ["Episodes", link("episodes", { run })],
  ];
  if (names.length > 1) {
    const others = names.filter((name) => name !== run);
    const [a, b] = params.a ? [params.a, params.b] : names.filter((name) => name === run || name === others[0]);
    links.push(["Compare", link("compare", { a, b })]);
  }
  const pick = (run) => go(link(TABS[view] === "Episodes" ? "episodes" : "overview", { run }));
  fill(
    document.querySelector("#bar"),
    h("img", { src: "icon.svg", alt: "agent-runtime" }),
    names.length > 1
      ? choice(
          "Run",
          names.map((name) => [name, name]),
          run,
          pick,
        )
      : h("strong", run),
    tabs(links, TABS[view]),
    live,
    h("button.quiet", { onclick: showKeys }, "Keys"),
    h("button.quiet", { onclick: switchTheme }, "Theme"),
  );
  drawLive();
}

function drawLive() {
  const going = runs.some((run) => shown.used.includes(run.name) && run.idle < LIVE_SECONDS);
  fill(live, going && h("span.status.completed", "live"));
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = localStorage.theme = theme === system ? "" : theme;
}

/** It rests for several times as long as an update took, so that watching a large run takes little from it. */
async function watch() {
  const started = performance.now();
  try {
    if (!document.hidden) runs = await get("runs", {});
    drawLive();
    const current = shown,
      now = changes(current.used);
    if (current.update && now !== current.changes) {
      await current.update();
      current.changes = now;
    }
  } catch (error) {
    if (error.name !== "AbortError") fill(live, h("span.status.failed", { title: error.message }, "not updating"));
  }
  setTimeout(watch, Math.max(POLL_MS, 4 * (performance.now() - started)));
}

document.documentElement.dataset.theme = localStorage.theme ?? "";
history.scrollRestoration = "manual";
addEventListener("scrollend", () => main.ariaBusy === "false" && history.replaceState({ scroll: scrollY }, ""));
addEventListener("hashchange", show);
show();
setTimeout(watch, POLL_MS);
