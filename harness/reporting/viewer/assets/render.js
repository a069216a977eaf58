// From the server's data to elements. Strings only ever become text nodes.

export function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter(Boolean));
  return node;
}

export const words = (name) => name.replaceAll("_", " ");
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const dotted = (...parts) => parts.filter(Boolean).join(" · ");
const reward = (row) => row.reward !== null && `reward ${+row.reward.toFixed(2)}`;

export function source(file) {
  const [kind, label] = file.split("-");
  return kind === "train" ? `step ${+label}` : `${label} evaluation`;
}

function badges(row) {
  const outcome = row.rejection ? `rejected: ${words(row.rejection)}` : row.outcome;
  return [element("span", `badge ${row.outcome}`, outcome), row.guided && element("span", "badge guided", "guided")];
}

export function listItem(row, href) {
  const facts = dotted(source(row.file), row.role, count(row.turns, "turn"), reward(row));
  const link = element(
    "a", "",
    element("div", "task", row.description || row.task_id),
    element("div", "facts", element("span", "note", facts), ...badges(row)),
  );
  return element("li", "", Object.assign(link, { href, title: row.task_id }));
}

export function episodePage(episode, hrefOf) {
  const facts = dotted(
    source(episode.file), episode.role, count(episode.transcript.length, "turn"),
    reward(episode) || (episode.file.startsWith("train") && "no reward assigned"),
    `stop reason: ${words(episode.stop)}`,
  );
  const cards = [
    ...(episode.guided ? [planCard(episode.plan)] : []),
    ...episode.proposals.map((proposal) => proposalCard(proposal, episode, hrefOf)),
  ];
  return [
    element("h2", "", episode.description || episode.task_id),
    episode.description && element("p", "note", `In the scene of ${episode.task_id}`),
    element("p", "facts", ...badges(episode), element("span", "", facts)),
    element("div", "columns", transcript(episode), cards.length && element("aside", "", ...cards)),
  ].filter(Boolean);
}

function transcript(episode) {
  const turns = episode.transcript.map(([reply, observation]) =>
    element("li", "", element("pre", "reply", reply), observation && element("pre", "observation", observation)));
  return element("section", "", element("pre", "observation", episode.opening), element("ol", "turns", ...turns));
}

function planCard(plan) {
  const actions = plan.map((action) => element("li", "", element("pre", "", action)));
  return element("section", "card", element("h3", "", "Plan shown"), element("ol", "", ...actions));
}

function proposalCard(proposal, episode, hrefOf) {
  const own = proposal.line === episode.line;
  const solved = proposal.solver_success === null
    ? "The solver did not try it."
    : `The solver succeeded in ${Math.round(100 * proposal.solver_success)}% of its unguided tries.`;
  const subtasks = proposal.subtasks.map((subtask) => element("li", "", ...declared(subtask)));
  const href = hrefOf({ file: episode.file, line: proposal.line });
  return element(
    "section", "card",
    element("h3", "", own ? "Proposal" : "A proposal of this task"),
    ...declared(proposal),
    element("h3", "", count(subtasks.length, "subtask")),
    element("ol", "", ...subtasks),
    element("p", "verdict", proposal.rejection ? `Rejected: ${words(proposal.rejection)}.` : `Accepted. ${solved}`),
    !own && Object.assign(element("a", "", "The proposer's transcript"), { href }),
  );
}

function declared({ description, checkpoint }) {
  const effects = checkpoint.map((effect) => element("code", "", effect));
  return [
    element("div", "", description || "No task was declared."),
    element("div", "checkpoint", element("span", "note", effects.length ? "Checkpoint" : "No change"), ...effects),
  ];
}
