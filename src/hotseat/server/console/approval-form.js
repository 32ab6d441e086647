// The form that approves, denies or answers a pending tool call.

import { account } from "./api-key.js";
import { path, post } from "./api.js";
import { button, fill, h } from "./dom.js";
import { formFields } from "./form-fields.js";
import { nameTag } from "./name-tag.js";
import { refresh } from "./polling.js";
import { announce, serverMessage } from "./status.js";
import { argumentList, escapeInvisible } from "./text/arguments.js";
import { directedLines } from "./text/direction.js";

const SETTLE_TIME = 500; // milliseconds

/** `ondecided` gets the server's response, which has the `run` if the turn now continues. */
export function approvalForm(sessionId, call, ondecided) {
  const isQuestion = call.question !== null;
  const label = isQuestion ? "Your answer" : "Reason, if you deny it";
  const field = h("input", { placeholder: label, "aria-label": label, required: isQuestion });
  const form = call.form && formFields(call);
  const problem = h("p.problem", { role: "alert" });

  const { call_id, arguments: shown, question } = call;
  const entries = `hotseat.entries.${JSON.stringify([account.tenant.name, sessionId, call_id, question])}`;

  async function decide(verb, more) {
    controls.disabled = true;
    try {
      const body = { call_id, arguments: shown, question, ...more };
      const result = await post(path`sessions/${sessionId}/${verb}`, body);
      sessionStorage.removeItem(entries);
      if (result.not_resumed) {
        announce("The call is denied, but its turn cannot go on. ", serverMessage(result.not_resumed));
      }
      ondecided(result);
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
  const element = h(
    "form.approval",
    { onsubmit },
    h("h3", nameTag(call.agent), isQuestion ? " has a question from " : " wants to run ", tool),
    isQuestion && h("p.question", directedLines(call.question)),
    argumentList(call.arguments),
    form?.element,
    controls,
    problem,
  );
  keepEntries(element, entries);
  holdButtons(element);
  return element;
}

/** Has the buttons of forms that have just appeared or moved ignore clicks for a moment, since
 * such a click was meant for what was there before. */
export function holdButtons(element) {
  for (const control of element.querySelectorAll("button")) {
    control.ariaDisabled = "true";
    setTimeout(() => (control.ariaDisabled = null), SETTLE_TIME);
  }
}

/** Keeps what is entered in a form under `name`, for when this tab draws the form again. */
function keepEntries(form, name) {
  const fields = [...form.querySelectorAll("input, select")];
  const property = (field) => (field.type === "checkbox" ? "checked" : "value");
  const stored = JSON.parse(sessionStorage.getItem(name));
  if (stored?.length === fields.length) fields.forEach((one, at) => (one[property(one)] = stored[at]));
  form.oninput = () =>
    sessionStorage.setItem(name, JSON.stringify(fields.map((one) => one[property(one)])));
}
