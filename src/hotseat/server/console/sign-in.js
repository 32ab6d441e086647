// The sign-in form, which asks for the server's API key.

import { account } from "./api-key.js";
import { h } from "./dom.js";
import { brand } from "./name-tag.js";

export function signIn(onkey, problem) {
  const rules = { type: "password", required: true, autocomplete: "off" };
  const field = h("input", { id: "key", ...rules });
  const onsubmit = (event) => {
    event.preventDefault();
    account.key = field.value.trim();
    onkey();
  };
  queueMicrotask(() => field.focus());
  return h(
    "form.signin",
    { onsubmit },
    h("h1", brand()),
    h("label", { for: "key" }, "The server's key"),
    h(".row", field, h("button.primary", "Sign in")),
    problem && h("p.problem", { role: "alert" }, problem),
    h(
      "p.hint",
      ["Open the link that ", h("code", "hotseat serve"), " printed, or paste the key from "],
      [h("code", "HOTSEAT_API_KEY"), " or from ", h("code", "server/key"), " in Hotseat's home."],
    ),
  );
}
