// The fields of an MCP server's question, or the link that it asks a person to open.

import { h } from "./dom.js";

const INPUT_TYPES = { email: "email", uri: "url", date: "date" };

/** Returns the `element`, and a function that gives the `values`. The server checks them. */
export function formFields({ form, url }) {
  const fields = Object.entries(form.properties).map(([name, field]) => {
    const required = form.required.includes(name);
    return { name, field, required, control: control(field, required) };
  });
  const element = h(
    ".fields",
    url && link(url),
    fields.map(({ field, required, control }) =>
      h(
        field.items ? "div" : "label",
        h("span", field.title, required && " (required)"),
        field.description && h("small.hint", field.description),
        control,
      ),
    ),
  );
  const values = () => Object.fromEntries(fields.map((one) => [one.name, valueOf(one)]));
  return { element, values };
}

function link(url) {
  const anchor = h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, url);
  return h("p", "Open this page of ", h("strong", anchor.host), ", if you trust it: ", anchor);
}

function control(field, required) {
  const isBoolean = field.type === "boolean";
  const choices = field.items ?? field;
  const values = isBoolean ? ["true", "false"] : choices.enum;
  if (!values) {
    const isNumber = field.type !== "string";
    return h("input", {
      type: isNumber ? "number" : (INPUT_TYPES[field.format] ?? "text"),
      step: field.type === "number" && "any",
      value: field.default,
      required,
    });
  }
  const labels = isBoolean ? ["Yes", "No"] : choices.enumNames;
  const chosen = [field.default ?? []].flat().map(String);
  if (field.items) {
    const box = (value) => h("input", { type: "checkbox", value, checked: chosen.includes(value) });
    const boxes = values.map((value, at) => h("label", box(value), " ", labels[at]));
    return h(".row", { role: "group", "aria-label": field.title }, boxes);
  }
  return h(
    "select",
    { required },
    h("option", { value: "" }),
    values.map((value, at) => h("option", { value, selected: chosen.includes(value) }, labels[at])),
  );
}

/** A field's value, or null if it was left empty. Numbers and booleans go as their text. */
function valueOf({ field, required, control }) {
  if (field.type !== "array") return control.value || null;
  const values = [...control.querySelectorAll(":checked")].map((box) => box.value);
  return values.length || required || field.default ? values : null;
}
