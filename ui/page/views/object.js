// One object: its history, who last set each field, and any two of its moments.

import { answer, empty, hasSeveralClusters, notes, table, tabs, warning } from "../components/common.js";
import { withRedactions } from "../components/diff.js";
import { toggle } from "../components/filters.js";
import { period } from "../components/period.js";
import { about, pager, rows, steady, who } from "../components/rows.js";
import { h } from "../dom.js";
import { ask, isCurrent } from "../requests.js";
import { href, param } from "../router.js";
import { clock } from "../time.js";
import { comparison } from "./compare.js";

/** @param {string} path */
function fields(path) {
  return answer(ask("fields", `${path}/fields`, { to: param("to") }, { every: 5000 }), "the fields", (found) => {
    const shown = found.fields.filter((field) => param("status") !== "no" || !field.path.startsWith("status"));
    const cells = shown.map(({ path: name, value, time, isExact, who: user }) => [
      h("code", {}, name),
      h("code", {}, withRedactions(value)),
      `${isExact ? "" : "before "}${clock(time)}`,
      who(user) ?? h("span.muted", {}, "not known"),
    ]);
    return [
      found.deleted && warning(`It was deleted at ${found.deleted}. These are the fields that it last had.`),
      h("div.line", {}, h("p.summary", {}, param("to") ? `As it was at ${param("to")}` : "Who last set each field"), toggle("Hide status changes", "status", "no")),
      cells.length > 0 ? h("div.card.fields", {}, table("Fields", ["Field", "Value", "Set", "By"], cells)) : empty(h("p", {}, "The log has no fields of it.")),
      found.count > found.fields.length && h("p.muted", {}, `These are the first ${found.fields.length} fields. `, h("code", {}, "wakeline blame"), " prints all."),
    ];
  });
}

/** @param {import("../main.js").Context} context @returns {import("../main.js").View} */
export function objectView({ health, isLive }) {
  const path = `objects/${encodeURIComponent(param("object").replace(/^\.*$/, "none"))}`;
  const asked = ask("history", `${path}/history`, { status: param("status"), before: param("before") }, { every: 2000 });
  const last = asked.data?.last;
  const tab = param("tab");
  const history = () =>
    answer(asked, "its history", (life) => {
      const held = steady("history", life.rows);
      const currency = health?.archive || param("before") ? "" : isLive && isCurrent(asked) ? ", live" : ", not live";
      const line = h("div.line", {}, h("p.summary", {}, `Newest first${currency}`), toggle("Hide status changes", "status", "no"));
      return [life.unknown && warning(life.unknown), line, held.button, h("div.card.one-object", {}, rows(held.rows, "History")), pager(life.older, 0), notes(life.notes)];
    });
  const compare = () => [period(), comparison({ object: param("object"), from: param("from"), to: param("to"), status: param("status") })];
  const links = tabs("About this object", [
    ["History", href({ tab: null }), tab !== "fields" && tab !== "compare"],
    ["Fields", href({ tab: "fields" }), tab === "fields"],
    ["Compare", href({ tab: "compare" }), tab === "compare"],
  ]);
  const heading = h("h1", {}, last ? [about(last, hasSeveralClusters(health)), last.mark === "deleted" && h("span.badge.deleted", {}, last.action)] : "Object");
  return { title: last?.about ?? "Object", content: [h("div.line", {}, heading, links), tab === "fields" ? fields(path) : tab === "compare" ? compare() : history()] };
}
