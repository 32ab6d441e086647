// How agents are shown. Each has one colour, wherever it appears.

import { h } from "./dom.js";
import { offers } from "./pulse.js";

const DEFAULT_AGENT = "assistant"; // in events; the API's name for it is empty
const GOLDEN_ANGLE = 137.5; // which keeps neighbours' hues far apart, however many there are

export const brand = () =>
  h("span.brand", h("img", { src: "console/mark.svg", alt: "" }), "Hotseat");

export const offerOf = (name) => offers.value.find((offer) => offer.name === name);

export const isTeam = (name) => offerOf(name)?.kind === "team";

export function nameTag(name) {
  const at = offers.value.findIndex((offer) => offer.name === name);
  const kind = isTeam(name) ? ".team" : at > 0 ? "" : ".unlisted";
  const hue = Math.round(20 + at * GOLDEN_ANGLE) % 360;
  return h(`span.name${kind}`, { "--hue": hue }, name || DEFAULT_AGENT);
}
