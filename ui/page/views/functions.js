// All functions, and one with its outcomes, plans, logs, dead letters and source.

import { answer, command, count, empty, hasSeveralClusters, sentence, table, tabs } from "../components/common.js";
import { pager, rows, steady } from "../components/rows.js";
import { h } from "../dom.js";
import { ask } from "../requests.js";
import { href, hrefTo, param } from "../router.js";
import { clock } from "../time.js";

/** @type {Record<string, string>} */
const STATES = { Idle: "No replica runs, and no work waits. That is normal only if KEDA or Knative scales it.", Off: "The settings no longer have it.", Suspended: "Its spec.suspend is true." };
/** For each tab that lists events: its name, its filters, and what it says when there are none. @type {Record<string, [string, Record<string, string>, string]>} */
const LISTS = {
  "": ["Outcomes", { source: "fn", action: "applied,planned,refused,failed,resolved" }, "It has not written or refused anything yet."],
  plans: ["Dry-run plans", { source: "fn", action: "planned" }, "It has planned nothing in a dry run."],
  logs: ["Logs", { source: "custom" }, "It has printed and emitted nothing. A program's own log is in its Pod."],
};

/** A ClusterFunction has no namespace before its dot. @param {string} name */
const shownName = (name) => name.replace(/^\./, "").replace(".", "/");

/** @param {FunctionState} found @param {boolean} isLive */
function state({ state: word, problem, dryRun }, isLive) {
  const tone = problem ? "bad" : word === "Running" && isLive ? "good" : "";
  return [h("span.pill", { class: tone, title: STATES[word] }, word), dryRun && h("span.pill", {}, "Dry run")];
}

/** @param {FunctionState} found */
const routeOf = ({ name, consumer }) => name === "forwarder" && consumer?.split("_").slice(2).join(" ");

/** @param {import("../main.js").Context} context */
function list({ health, isLive }) {
  return answer(ask("functions", "functions", {}, { every: 2000 }), "the functions", ({ functions }) => {
    if (functions.length === 0) {
      const why = health?.archive ? "An archive has the outcomes of functions, but not their state." : health?.isRestricted ? "You see the Functions that your Kubernetes rights let you list." : "`wakeline fn new` starts one.";
      return empty(h("h2", {}, "No functions"), h("p", {}, sentence(why)), h("a.button", { href: hrefTo({ source: "fn" }) }, "Show outcomes"));
    }
    const cells = functions.map((found) => [
      [
        h("a", { href: hrefTo({ view: "functions", fn: found.name, cluster: hasSeveralClusters(health) ? found.cluster : null }) }, shownName(found.name)),
        [routeOf(found), hasSeveralClusters(health) && found.cluster].map((text) => text && h("span.namespace", {}, text)),
      ],
      state(found, isLive),
      found.lag.toLocaleString("en"),
      found.deadLetters.length.toLocaleString("en"),
      found.problem ? sentence(found.problem.cause) : STATES[found.state],
    ]);
    return h("div.card", {}, table("Functions", ["Function", "State", "Lag", "Dead letters", "Why"], cells));
  });
}

/** @param {FunctionState} found @param {boolean} isLive */
function summary(found, isLive) {
  const { problem, lag, consumer } = found;
  const line = h("p", {}, routeOf(found) && h("strong", {}, `${routeOf(found)} `), state(found, isLive), ` Lag: ${count(lag, "event")}${consumer ? "" : ", for all scripts together"}. `, !problem && STATES[found.state]);
  const title = problem && `It ${problem.title}${problem.since ? `, since ${clock(problem.since)}` : ""}`;
  return [line, problem && h("div.card.alarm.warning", {}, h("h2", {}, title), h("p", {}, sentence(problem.cause)), h("p", {}, sentence(problem.remedy)), command(problem.command))];
}

/** @param {string} name @param {string} tab */
function events(name, tab) {
  const [label, query, none] = LISTS[tab];
  const asked = ask("events", "events", { function: name, cluster: param("cluster"), before: param("before"), ...query }, { every: 2000 });
  return answer(asked, label.toLowerCase(), (found) => {
    const held = steady("function", found.rows);
    const list = found.rows.length > 0 ? h("div.card", {}, rows(held.rows, label)) : empty(h("p", {}, found.isLoading ? "Still loading…" : none));
    return [held.button, list, pager(found.older, found.newer)];
  });
}

/** @param {string} name @param {boolean} isLive */
function detail(name, isLive) {
  const path = `functions/${encodeURIComponent(name.replace(/^\.+$/, "none"))}`;
  const tab = param("tab");
  return answer(ask("function", path, { cluster: param("cluster") }, { every: 2000 }), "the function", ({ consumers, deadLetters }) => {
    const names = [...Object.entries(LISTS).map(([key, [label]]) => [key, label]), ["letters", `Dead letters (${deadLetters.length})`], ["source", "Source"]];
    const letters = () => (deadLetters.length > 0 ? h("div.card", {}, rows(deadLetters, "Dead letters")) : empty(h("p", {}, "No event has failed for good.")));
    const source = () =>
      answer(ask("source", path, { cluster: param("cluster"), source: "yes" }), "the source", (found) => [
        h("p", {}, sentence(found.origin)),
        found.source && h("pre.code", { tabindex: 0, role: "group", "aria-label": "Source" }, found.source),
      ]);
    return [
      consumers.map((found) => summary(found, isLive)).flat(),
      tabs("About this function", names.map(([key, label]) => [label, href({ tab: key, before: null }), key === tab])),
      tab === "source" ? source() : tab === "letters" ? letters() : events(name, Object.hasOwn(LISTS, tab) ? tab : ""),
    ];
  });
}

/** @param {import("../main.js").Context} context @returns {import("../main.js").View} */
export function functionsView(context) {
  const name = param("fn");
  const title = name ? shownName(name) : "Functions";
  return { title: name ? `${title} · Functions` : title, content: [h("h1", {}, title), name ? detail(name, context.isLive) : list(context)] };
}
