// The small parts that most views have.

import { h, redraw } from "../dom.js";
import { clock, inZone } from "../time.js";

/** @typedef {import("../dom.js").Child} Child */

let copied = { text: "", message: "" };
export const announcement = () => copied.message;

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {Answers["health"] | undefined} health */
export const hasSeveralClusters = (health) => (health?.clusters.length ?? 0) > 1;

/** One of the server's sentences, with its times in the page's zone and its commands as code. @param {string} text */
export const sentence = (text) => inZone(text).split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));

/** @param {string} text */
export const failure = (text) => h("p.notice.error", { role: "alert" }, sentence(text));

/** @param {string} text */
export const warning = (text) => h("p.notice.warning", {}, sentence(text));

/** @param {...Child} content */
export const empty = (...content) => h("div.empty", {}, ...content);

/**
 * Shows an answer, or that it is on its way, or why there is none.
 * @template T @param {import("../requests.js").Asked<T>} asked @param {string} what @param {(data: T) => Child} show
 */
export function answer({ data, error, at, isForEarlierQuestion }, what, show) {
  if (!data) return error ? failure(error) : h("p.loading", { role: "status" }, `Loading ${what}…`);
  const problem = error && failure(`This is as it was at ${clock(at ?? 0)}. ${error}`);
  return h("div.answer", { "aria-busy": Boolean(isForEarlierQuestion) }, problem, show(data));
}

/** @param {string} text */
async function copy(text) {
  const message = await Promise.resolve()
    .then(() => navigator.clipboard.writeText(text))
    .then(() => "Copied", () => "The browser refused: select the text");
  copied = { text, message };
  redraw();
  setTimeout(() => {
    copied = { text: "", message: "" };
    redraw();
  }, 2000);
}

/** @param {string} text @param {string} what */
export function copyButton(text, what) {
  const label = copied.text === text ? copied.message : "Copy";
  return h("button.button", { type: "button", onclick: () => copy(text), "aria-label": `${label} ${what}` }, label);
}

/** @param {string} text */
export const command = (text) => h("div.command", {}, h("code", {}, text), copyButton(text, "the command"));

/** What the log does not know. @param {Note[]} all @param {boolean} [isOpen] */
export function notes(all, isOpen = false) {
  const gaps = all.filter((note) => note.kind === "gap").length;
  const summary = `What the log does not know (${[gaps && count(gaps, "gap"), all.length > gaps && count(all.length - gaps, "note")].filter(Boolean).join(", ")})`;
  const items = all.map((note) => h("li", {}, sentence(note.text)));
  return all.length > 0 && h("details.notes", { open: isOpen, class: gaps && "has-gap" }, h("summary", {}, summary), h("ul", {}, items));
}

/** Links, of which one is the current view. @param {string} label @param {[string, string, boolean][]} links */
export function tabs(label, links) {
  return h("nav.tabs", { "aria-label": label }, links.map(([text, href, isCurrent]) => h("a", { href, "aria-current": isCurrent ? "page" : null }, text)));
}

/** On a narrow screen each row becomes a card. @param {string} label @param {string[]} columns @param {Child[][]} rows */
export function table(label, columns, rows) {
  const head = h("thead", {}, h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name))));
  const body = rows.map((cells) => h("tr", {}, cells.map((cell, at) => h("td", { "data-label": columns[at] }, cell))));
  return h("table.table", { "aria-label": label }, head, h("tbody", {}, body));
}
