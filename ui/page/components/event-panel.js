// One event: when and who, what changed, its cause and effects, its manifest, and how to undo it.

import { h } from "../dom.js";
import { ask } from "../requests.js";
import { href, hrefTo, param } from "../router.js";
import { fullTime, inZone, zone } from "../time.js";
import { answer, command, copyButton, hasSeveralClusters, sentence, tabs, warning } from "./common.js";
import { diff, diffLayouts, withRedactions } from "./diff.js";
import { about, badge, howSure, rows, when, who } from "./rows.js";

/** @param {string} name @param {string} text */
function download(name, text) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(new Blob([text], { type: "application/yaml" })), download: name });
  link.click();
  URL.revokeObjectURL(link.href);
}

/** @param {string} path @param {Row} row */
function manifest(path, row) {
  return answer(ask("manifest", `${path}/manifest`), "the manifest", ({ text, problem, notes, command: line }) => [
    problem && warning(`${text ? "It is commented out, so that kubectl writes nothing" : "It cannot be restored"}: ${problem}.`),
    notes.map((note) => h("p.muted", {}, sentence(note))),
    text && [
      h("div.buttons", {}, copyButton(text, "the manifest"), h("button.button", { onclick: () => download(`${row.about.replace(/[^\w.-]/g, "-")}.yaml`, text) }, "Download")),
      h("pre.code", { tabindex: 0, role: "group", "aria-label": "Manifest" }, withRedactions(text)),
      h("h3", {}, "The command that prints it"),
      command(line),
    ],
  ]);
}

/** @param {string} path @param {Answers["event"]} event @param {number} every */
function change(path, { heading, diff: lines, remarks, undo, row, hasRedactions }, every) {
  const hasChanges = lines.some((line) => "before" in line);
  const isEmpty = lines.every((line) => "skipped" in line);
  const links = answer(ask("links", `${path}/links`, {}, { every }), "its cause and effects", ({ causes, effects }) => [
    causes.length > 0 && [h("h3", {}, "Cause"), rows(causes, "Cause")],
    effects.length > 0 && [h("h3", {}, "Effects"), rows(effects, "Effects")],
  ]);
  const secrets = hasRedactions && sentence(" The log lacks its redacted values. The command names those that it needs, and `--set NAME=VALUE` gives each.");
  const undoing = undo && [h("h3", {}, row.mark === "deleted" ? "Bring it back" : "Undo it"), h("p.muted", {}, row.mark !== "deleted" && "It takes back later changes too. ", "The command shows what it would write. Add ", h("code", {}, "--apply"), " to write it.", secrets), command(undo)];
  const body = [
    h("div.line", {}, h("h3", {}, heading), hasChanges && diffLayouts("Layout of the diff")),
    remarks.map(warning),
    isEmpty ? h("p.muted", {}, "No field that the log keeps has changed.") : diff(lines),
  ];
  // A whole object is long, and would push the rest out of sight.
  return hasChanges || isEmpty ? [body, undoing, links] : [undoing, links, body];
}

/** @param {Answers["event"]} event */
function facts({ row, subject }) {
  const entries = [
    ["When", [`${when(row, fullTime)} `, h("span.muted", {}, `(${zone()})`), row.isInferred && h("p.muted", {}, "The bridge was interrupted, and may have seen it only afterwards.")]],
    ["Who", row.who ? [who(row.who), h("p.muted", {}, howSure(row.who))] : row.source === "k8s" && "Not known. The admission webhook or audit records would say."],
    ["Why", row.source !== "k8s" && (row.source === "sys" ? inZone(row.detail) : row.detail)],
    ["Subject", h("code", {}, subject)],
  ].filter(([, value]) => value);
  return h("dl.facts", {}, entries.map(([name, value]) => [h("dt", {}, /** @type {string} */ (name)), h("dd", {}, /** @type {import("../dom.js").Child} */ (value))]));
}

/** @param {string} sequence @param {import("../main.js").Context} context @returns {import("../main.js").View} */
export function eventPanel(sequence, { health }) {
  const path = `events/${encodeURIComponent(sequence.replaceAll(".", ","))}`;
  // Its user and its effects come after it.
  const asked = ask("event", path, {}, { every: health?.archive ? Infinity : 3000 });
  const row = asked.data?.row;
  const every = health?.archive ? Infinity : row && Date.now() - Date.parse(row.time) > 600_000 ? 60_000 : 3000;
  const body = answer(asked, "the event", (event) => {
    const showsManifest = event.hasManifest && param("part") === "manifest";
    /** @type {[string, string, boolean][]} */
    const parts = [["Event", href({ part: null }), !showsManifest]];
    if (event.hasManifest) parts.push(["Manifest", href({ part: "manifest" }), showsManifest]);
    const history = event.row.object && h("a", { href: hrefTo({ view: "object", object: event.row.object, event: sequence }) }, "History of this object");
    return [facts(event), h("div.line", {}, parts.length > 1 && tabs("Parts of the event", parts), history), showsManifest ? manifest(path, event.row) : change(path, event, every)];
  });
  const heading = h("h2", { id: "event-title" }, row ? [badge(row), " ", about(row, hasSeveralClusters(health))] : "Event");
  const close = h("a.button", { href: href({ event: null, part: null }), title: "Close (Esc)" }, "Close");
  // A new element once it has loaded, which gets the focus again. A screen reader loses its place when only the text is replaced.
  const content = h("aside.panel", { key: `${sequence} ${Boolean(row)}`, tabindex: -1, "aria-labelledby": "event-title" }, h("div.line.title", {}, heading, close), body);
  return { title: row ? `${row.about} ${row.action}` : "", content };
}
