// A session's turns, as a tree of its branches.

import { get, path } from "../api.js";
import { fill, h } from "../dom.js";
import { moment } from "../format.js";
import { nameTag } from "../name-tag.js";
import { links } from "../routes.js";
import { loading, serverMessage, statusBadge } from "../status.js";
import { directed } from "../text/direction.js";

/** The content of the Turns dialog. */
export function turnsView({ session_id: id, snapshot_id: shown }) {
  const list = h("nav.turns", loading("the turns"));
  get(path`sessions/${id}/turns`).then(
    (turns) => fill(list, rows(turns, shown)),
    (error) => fill(list, h("p.problem", serverMessage(error.message))),
  );
  return [h("p.hint", "Open a turn and send a prompt to branch from it."), list];
}

/** A first child stays in its parent's lane, and later ones are indented. */
function* inLanes(turns) {
  const children = Map.groupBy(turns, (turn) => turn.parent_id);
  const ids = new Set(turns.map((turn) => turn.snapshot_id));
  const stack = turns.filter((turn) => !ids.has(turn.parent_id)).map((turn) => [turn, 0]);
  for (stack.reverse(); stack.length; ) {
    const [turn, lane] = stack.pop();
    yield [turn, lane];
    const following = children.get(turn.snapshot_id) ?? [];
    stack.push(...following.map((child, at) => [child, at === 0 ? lane : lane + 1]));
  }
}

function rows(turns, shown) {
  const numbers = new Map(turns.map((turn, at) => [turn, at + 1]));
  return Array.from(inLanes(turns), ([turn, lane]) => {
    const newest = turn === turns.at(-1);
    const href = links.session(turn.session_id, newest ? "" : turn.snapshot_id);
    const waitedThen = turn.status === "paused" && !newest;
    return h(
      "a",
      { href, "--lane": lane, "aria-current": turn.snapshot_id === shown && "true" },
      h("strong", `Turn ${numbers.get(turn)}`),
      nameTag(turn.agent),
      waitedThen ? h("span.status.idle", "paused") : statusBadge(turn),
      h("time", moment(turn.created)),
      turn.prompt === null ? h("small", "No new prompt") : directed(h("span.asked", turn.prompt)),
    );
  });
}
