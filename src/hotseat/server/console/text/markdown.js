// Renders CommonMark with tables and task lists. Elements are built from markdown-it's tokens and
// never from its HTML, so a model's HTML stays text. Line breaks are kept.

import { h } from "../dom.js";
import MarkdownIt from "../vendor/markdown-it.js";
import { codeBlock } from "./code.js";
import { directed } from "./direction.js";

const LINKABLE = /^(https?:\/\/|mailto:)/i;
const TASK = /^\[([ xX])\][ \t]+/;
const QUOTATION_MARK = /\[[✓✗] [^\]\n]{1,500}\]/y;
const PART_OF_A_MARK = /[[✓-✘☑✅❌√]/;
const OWN_DIRECTION = "p, h3, h4, h5, h6, ul, ol, blockquote, table, th, td";

const parser = new MarkdownIt({ linkify: true });
parser.validateLink = (address) => LINKABLE.test(address);
parser.normalizeLinkText = (address) => address; // decoding could disguise a host
parser.disable("text_join"); // keeps entities as tokens of their own
parser.inline.ruler.before("link", "quotation_mark", quotationMark);
parser.core.ruler.after("block", "extra_cells", keepExtraCells);

export function markdown(text) {
  const tokens = parser.parse(text, {});
  // The parser drops what is nested deeper than this, and may drop all that follows.
  if (tokens.some(({ level }) => level >= parser.options.maxNesting - 1)) return [h("pre.wrapped", text)];
  const root = build(tokens);
  root.querySelectorAll(OWN_DIRECTION).forEach(directed);
  return [...root.childNodes];
}

/** Turns a flat list of tokens, which open and close elements, into a tree. */
function build(tokens) {
  const open = [document.createDocumentFragment()];
  tokens.forEach((token, at) => {
    if (token.nesting < 0) return open.pop();
    const parent = open.at(-1);
    if (tokens[at - 2]?.type === "list_item_open" && tokens[at - 1].tag === "p") {
      parent.append(takeCheckbox(token));
    }
    const node = token.nesting ? container(token) : leaf(token);
    parent.append(token.tag === "table" ? h(".table", { tabindex: 0 }, node) : node);
    if (token.nesting) open.push(node);
  });
  return open[0];
}

function container(token) {
  if (token.type === "link_open") return link(token.attrGet("href"));
  if (token.type === "heading_open") return h(`h${Math.min(Number(token.tag[1]) + 2, 6)}`); // below the page's own
  const alignment = token.attrGet("style")?.replace("text-align:", "");
  return h(token.tag, { start: token.attrGet("start"), class: alignment ?? (token.hidden && "tight") });
}

function leaf(token) {
  switch (token.type) {
    case "inline":
      return build(token.children);
    case "softbreak":
    case "hardbreak":
      return "\n";
    case "hr":
      return h("hr");
    case "code_inline":
      return h("code", token.content);
    case "fence":
    case "code_block":
      return codeBlock(token.content.replace(/\n$/, ""), token.info.trim().split(/\s/)[0]);
    case "quotation_mark":
      return h("bdi.quotation-mark", { dir: "ltr" }, token.content); // in no colour: it may be unchecked
    case "text_special": // Hotseat removes marks that a model writes, but not those spelt as entities
      return token.info === "entity" && PART_OF_A_MARK.test(token.content) ? token.markup : token.content;
    case "image": // fetching it would tell its host whatever the model has put in the address
      return link(token.attrGet("src"), `Image: ${token.content || token.attrGet("src")}`);
    default:
      return token.content;
  }
}

/** A link, or only its label if the address is empty, which the parser does not validate. */
function link(href, label) {
  if (!LINKABLE.test(href)) return h("span", label);
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}

/** Takes `[x]` or `[ ]` from the start of a list item's text, and returns its checkbox. */
function takeCheckbox({ content, children: [first] }) {
  const task = TASK.exec(content);
  if (!task || first.type !== "text") return "";
  first.content = first.content.replace(TASK, "");
  const checked = task[1] !== " ";
  const options = { type: "checkbox", disabled: true, checked };
  return h("input", { ...options, "aria-label": checked ? "Done" : "Not done" });
}

/** A core rule that adds to a row's last cell the cells that the header has no column for. They
 * would be dropped, and a model makes them whenever it does not escape a bar, as in `int | None`. */
function keepExtraCells({ src, tokens }) {
  let lines, row, columns;
  tokens.forEach((token, at) => {
    if (token.type === "tr_open") [row, columns] = [token.map[0], 0];
    if (token.type === "td_open") columns += 1;
    if (token.type !== "tr_close" || !columns) return;
    const line = (lines ??= src.split("\n"))[row].trimEnd().replace(/^[\s>]*\|?|(?<!\\)\|$/g, "");
    const rest = line.split(/(?<!\\)\|/).slice(columns - 1);
    if (rest.length > 1) tokens[at - 2].content = rest.join("|").replaceAll("\\|", "|").trim();
  });
}

/** An inline rule that keeps the mark of a checked quotation whole: it is never a link's label,
 * and a file called `__init__.py` is not emphasis. */
function quotationMark(state, silent) {
  QUOTATION_MARK.lastIndex = state.pos;
  const [mark] = QUOTATION_MARK.exec(state.src) ?? [];
  if (!mark || state.pos + mark.length > state.posMax) return false;
  if (!silent) state.push("quotation_mark", "", 0).content = mark;
  state.pos += mark.length;
  return true;
}
