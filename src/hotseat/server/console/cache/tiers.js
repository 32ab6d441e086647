// The cards that show where one model's KV is: in a slot, in RAM or on disk.

import { h } from "../dom.js";
import { bytes, count, plural } from "../format.js";
import { nameTag } from "../name-tag.js";

/** One model's tiers, with at most `listed` entries shown for each. */
export function tiers(model, calls, listed) {
  const queue = model.waiting ? `${count(model.waiting)} waiting` : "no queue";
  const slots = model.loaded
    ? h(".slots", model.slots.map((slot) => slotCard(slot, model, calls)))
    : h("p.hint", "Not loaded in the server's process. It has slots once it is.");
  return h(
    "section.model",
    h("h3.label", model.name),
    h(
      ".tiers",
      tier("slot", "Slots", model.loaded && queue, slots),
      storageTier("ram", "RAM", model.ram, listed),
      storageTier("disk", "Disk", model.disk, listed),
    ),
  );
}

function tier(kind, title, about, ...content) {
  const heading = h("header", h("h4", title), h("span.figure", about));
  return h(`section.tier.from-${kind}`, { "aria-label": title }, heading, content);
}

function slotCard({ number, busy, occupied, tokens, owners, reads_ahead }, model, calls) {
  const mine = (call) => call.stage !== "ended" && call.session_id === owners[0]?.session;
  const work = reads_ahead ? "reading ahead" : (calls.find(mine)?.stage ?? "busy");
  const state = busy ? work : occupied ? "idle" : "";
  const nobody = h("span.vacant", !occupied ? "Empty" : tokens ? "No owner" : "Another tenant");
  return h(
    `.slot${busy ? ".busy" : ""}${occupied ? "" : ".free"}`,
    { title: sessionsOf(owners) },
    h("span.figure", `Slot ${number}`, h("span", state)),
    h(".owners", owners.length ? names(owners) : nobody),
    h("span.meter", { "--fill": tokens / model.context }),
    h("span.figure", `${count(tokens)} of ${count(model.context)}`),
  );
}

function storageTier(kind, title, { entries, count: total, bytes: used, budget }, listed) {
  const more = total - Math.min(entries.length, listed);
  return tier(
    kind,
    title,
    budget ? `${bytes(used)} of ${bytes(budget)}` : "off",
    h("span.meter", { "--fill": budget ? used / budget : 0 }),
    h(
      ".entries",
      entries.slice(0, listed).map(entry),
      more > 0 && h("span.hint", `and ${count(more)} more`),
      !total && h("span.hint", "Nothing here."),
    ),
  );
}

function entry({ owners, tokens, bytes: size, shared }) {
  const title = `${plural(tokens, "token")}, ${bytes(size)}\n${sessionsOf(owners)}`;
  const who = shared || !owners.length ? h("span.shared", "shared prefix") : names(owners);
  return h("span.entry", { title }, who, h("span.figure", count(tokens)));
}

const names = (owners) => [...new Set(owners.map((owner) => owner.agent))].map(nameTag);

const sessionsOf = (owners) => owners.map((owner) => owner.session).join("\n");
