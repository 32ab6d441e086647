// What a session has done to files: its diff, with Undo and Redo, and a ralph run's report.

import { get, path, post } from "../api.js";
import { button, fill, h } from "../dom.js";
import { refresh } from "../polling.js";
import { loading, serverMessage } from "../status.js";
import { escapeInvisible } from "../text/arguments.js";
import { Prose } from "../text/prose.js";
import { collapsible, note } from "./blocks.js";

const STATUSES = { A: "added", M: "changed", D: "deleted" };
const LINE_KINDS = { "+": ".added", "-": ".deleted", "@": ".hunk" };
const MAX_LINES = 5000;
const MAX_FILES = 200;

/** The content of the Changes dialog. */
export function changesView({ session_id: id, artifacts }) {
  const [outcome, diff] = [h(".outcome", { role: "status" }), h(".diff", loading("the changes"))];
  // Named for prompts, since the Turns dialog also gives a number to each resume.
  const turn = h("select", { "aria-label": "Changes to show", onchange: () => load() });
  const undo = button("", () => restore("undo", { to_turn: Math.max(turn.value - 1, 0) }));
  const redo = button("Redo", () => restore("redo", {}));
  const best = artifacts.find(({ name }) => name === "report.md")?.metadata;
  const toBest =
    Number.isInteger(best?.checkpoint) &&
    button(
      best.best_iteration ? `Restore iteration ${best.best_iteration}` : "Restore the start",
      () => restore("undo", { to_checkpoint: best.checkpoint }),
    );

  async function load() {
    const chosen = Number(turn.value);
    fill(undo, chosen ? `Undo from prompt ${chosen} on` : "Undo all");
    try {
      const read = await get(path`sessions/${id}/diff` + (chosen ? `?turn=${chosen}` : ""));
      if (chosen !== Number(turn.value)) return;
      const names = ["All prompts", ...Array.from({ length: read.turns }, (_, n) => `Prompt ${n + 1}`)];
      fill(turn, names.map((name, value) => h("option", { value, selected: value === chosen }, name)));
      const text = read.patch.replace(/^(#.*\n)+/, ""); // the list has these notes
      fill(diff, read.files.length ? [files(read.files), text ? patch(text) : ""] : note("No file is changed."));
    } catch (error) {
      fill(diff, h("p.problem", serverMessage(error.message)));
    }
  }

  async function restore(verb, body) {
    try {
      fill(outcome, restored(await post(path`sessions/${id}/` + verb, body)));
      refresh();
    } catch (error) {
      const again = (label, on_conflict) => button(label, () => restore(verb, { ...body, on_conflict }));
      const choices = error.conflicts && [again("Keep my edits", "keep"), again("Overwrite them", "overwrite")];
      fill(outcome, h("p.problem", serverMessage(error.message)), choices && h(".row", choices));
    }
    await load();
  }

  load();
  return h(".changes", h(".row", turn, h("span.grow"), toBest, undo, redo), outcome, diff);
}

/** A ralph run's report with its diff. `artifacts` maps names to their contents. */
export function report(artifacts) {
  const [text, diff] = [artifacts.get("report.md"), artifacts.get("changes.diff")];
  const changes = diff && [h("h3", "The diff"), patch(diff)];
  const element = collapsible("The report", h(".report", new Prose(text).element, changes));
  element.open = true;
  return element;
}

function restored({ files, left }) {
  const count = `${files.length} file${files.length === 1 ? "" : "s"}`;
  const kept = Object.entries(left).map(([name, why]) => `Left ${escapeInvisible(name)} as it is: ${why}`);
  return [h("p", files.length ? `Put back ${count}.` : "There was nothing to put back."), kept.map((line) => note(line))];
}

function files(all) {
  const rows = all.slice(0, MAX_FILES).map(({ status, path: name, note: why }) => {
    const label = h(`span.${STATUSES[status]}`, STATUSES[status]);
    return h("li", label, h("code", escapeInvisible(name)), why && h("small", why));
  });
  return [h("ul.files", rows), all.length > MAX_FILES && note(`And ${all.length - MAX_FILES} more.`)];
}

/** A patch in colour, without git's lines about a file that only repeat its name. */
function patch(text) {
  const rows = [];
  let inHeader = true;
  for (const line of text.replace(/\n$/, "").split(/\r?\n/)) {
    const begins = line.startsWith("diff --git ");
    inHeader = begins || (inHeader && !line.startsWith("@@"));
    if (inHeader && /^(index|---|\+\+\+) /.test(line)) continue;
    rows.push([begins ? ".file" : (!inHeader && LINE_KINDS[line[0]]) || "", line]);
  }
  const lines = rows.slice(0, MAX_LINES).map(([kind, line]) => h(`span${kind}`, escapeInvisible(line)));
  const rest = rows.length > MAX_LINES && note(h("code", "hotseat sessions diff"), " shows the rest.");
  return [h("pre.patch", { tabindex: 0 }, lines), rest];
}
