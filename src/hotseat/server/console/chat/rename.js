// The form that changes a session's title.

import { patch, path } from "../api.js";
import { fill, h } from "../dom.js";
import { refresh } from "../polling.js";
import { serverMessage } from "../status.js";

/** The content of the Rename dialog. `onrenamed` gets the title as it was stored. */
export function renameForm({ session_id: id, title }, onrenamed) {
  const field = h("input.grow", { value: title, "aria-label": "Title", required: true, autofocus: true });
  const problem = h("p.problem", { role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      const renamed = await patch(path`sessions/${id}`, { title: field.value });
      field.closest("dialog")?.close();
      onrenamed(renamed.title);
      refresh();
    } catch (error) {
      fill(problem, serverMessage(error.message));
    }
  };
  field.select();
  return [h("form.row", { onsubmit }, field, h("button.primary", "Save")), problem];
}
