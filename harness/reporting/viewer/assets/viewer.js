// Filters, paging and the choice of episode. The address holds the filters and the choice.

import { count, element, episodePage, listItem, source, words } from "./render.js";

const TYPING_PAUSE_MS = 250;
const byId = (id) => document.getElementById(id);
const form = byId("filters");
const address = () => new URLSearchParams(location.hash.slice(1));
const filters = () => Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
const hrefOf = ({ file, line }) => `#${new URLSearchParams({ ...filters(), file, line })}`;

let pageSize;
let starts = [{}]; // where each page up to the one shown begins
let following = null;
let listed = null; // the filters of the list shown
let typing;
const running = new Map();

async function get(path, parameters, signal) {
  const response = await fetch(`api/${path}?${new URLSearchParams(parameters)}`, { signal });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Later work for a pane cancels the earlier, and a failure shows there.
async function fill(pane, work) {
  running.get(pane)?.abort();
  running.set(pane, new AbortController());
  const { signal } = running.get(pane);
  try {
    await work(signal);
  } catch (error) {
    if (!signal.aborted) pane.replaceChildren(element("span", "error", error.message));
  }
}

async function showRun(signal) {
  const run = await get("run", {}, signal);
  pageSize = run.page;
  document.title = byId("title").textContent = `${run.label} on ${run.env}`;
  byId("about").textContent = `${run.model} · seed ${run.seed} · ${count(run.steps, "step")} stored`;
  if (!byId("stops").children.length) {
    byId("stops").append(...run.stops.map((stop) => new Option(words(stop), stop)));
  }
}

async function showPage(signal) {
  const list = byId("rows"), status = byId("status");
  list.replaceChildren();
  status.textContent = "Searching…";
  byId("previous").disabled = starts.length === 1;
  byId("next").disabled = true;
  let place = starts.at(-1);
  while (place && list.children.length < pageSize) {
    const limit = pageSize - list.children.length;
    const { rows, next } = await get("episodes", { ...filters(), ...place, limit }, signal);
    list.append(...rows.map((row) => listItem(row, hrefOf(row))));
    rows.forEach((row) => offerRole(row.role));
    if (rows.length && !address().has("file")) location.replace(hrefOf(rows[0]));
    markChoice();
    place = next;
    if (place) status.textContent = `Searching ${source(place.file)}…`;
  }
  following = place;
  byId("next").disabled = !place;
  const before = (starts.length - 1) * pageSize, last = before + list.children.length;
  const none = before ? "No more episodes" : "No episode matches";
  status.textContent = last > before ? `${before + 1} to ${last}${place ? "" : ` of ${last}`}` : none;
}

async function showEpisode(signal) {
  const [file, line] = ["file", "line"].map((name) => address().get(name));
  const episode = file && await get("episode", { file, line }, signal);
  byId("episode").replaceChildren(...(episode ? episodePage(episode, hrefOf) : []));
  byId("episode").scrollTo(0, 0);
}

// A method may name its own roles.
function offerRole(role) {
  const roles = form.elements.role;
  if (![...roles.options].some((option) => option.value === role)) roles.add(new Option(role));
}

function markChoice() {
  for (const link of byId("rows").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === location.hash ? "true" : null;
  }
}

function turnTo(pages) {
  starts = pages;
  fill(byId("status"), showPage);
}

function followAddress() {
  if (address().get("role")) offerRole(address().get("role"));
  for (const field of form.querySelectorAll("[name]")) field.value = address().get(field.name) ?? "";
  if (listed !== (listed = JSON.stringify(filters()))) turnTo([{}]);
  markChoice();
  fill(byId("episode"), showEpisode);
}

form.addEventListener("input", () => {
  running.get(byId("status"))?.abort(); // or its first row would be chosen under the new filters
  clearTimeout(typing);
  typing = setTimeout(() => {
    listed = null;
    history.pushState(null, "", `#${new URLSearchParams(filters())}`);
    followAddress();
  }, TYPING_PAUSE_MS);
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  fill(byId("about"), showRun);
  turnTo(starts);
});
byId("previous").addEventListener("click", () => turnTo(starts.slice(0, -1)));
byId("next").addEventListener("click", () => turnTo([...starts, following]));
addEventListener("hashchange", followAddress);
addEventListener("keydown", (event) => {
  const side = { j: "nextElementSibling", k: "previousElementSibling" }[event.key];
  if (!side || form.contains(event.target)) return;
  const item = document.querySelector("[aria-current]")?.parentElement[side];
  item?.firstChild.click();
  item?.scrollIntoView({ block: "nearest" });
});

await fill(byId("about"), showRun);
followAddress();
