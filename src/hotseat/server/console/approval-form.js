// The form that approves, denies or answers a pending tool call.

import { path, post } from "./api.js";
import { button, fill, h } from "./dom.js";
import { formFields } from "./form-fields.js";
import { nameTag } from "./name-tag.js";
import { refresh } from "./polling.js";
import { serverMessage } from "./status.js";
import { argumentList, escapeInvisible } from "./text/arguments.js";

/** `ondecided` gets the server's response, which has the `run` if the turn now continues. */
export function approvalForm(sessionId, call, ondecided) {
  const isQuestion = call.question !== null;
  const label = isQuestion ? "Your answer" : "Reason, if you deny it";
  const field = h("input", { placeholder: label, "aria-label": label, required: isQuestion });
  const form = call.form && formFields(call);
  const problem = h("p.problem", { role: "alert" });

  async function decide(verb, more) {
    controls.disabled = true;
    try {
      const body = { call_id: call.call_id, arguments: call.arguments, ...more };
      ondecided(await post(path`sessions/${sessionId}/${verb}`, body));
    } catch (error) {
      fill(problem, serverMessage(error.message));
      controls.disabled = false;
    }
    refresh();
  }

  const deny = () => decide("deny", { reason: field.value });
  const onsubmit = (event) => {
    event.preventDefault();
    if (isQuestion) decide("answer", { value: form ? form.values() : field.value });
    else deny();
  };
  const choices = isQuestion
    ? [!form && field, h("button.primary", call.url ? "Done" : "Answer")]
    : [
        button("Approve", () => decide("approve"), "primary"),
        button("Always in this session", () => decide("approve", { always: true })),
        field,
      ];
  const controls = h("fieldset.row", choices, button(form ? "Decline" : "Deny", deny));
  const tool = h("code", escapeInvisible(call.name));
  return h(
    "form.approval",
    { onsubmit },
    h("h3", nameTag(call.agent), isQuestion ? " has a question from " : " wants to run ", tool),
    isQuestion && h("p.question", call.question),
    argumentList(call.arguments),
    form?.element,
    controls,
    problem,
  );
}
