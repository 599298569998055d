// The two views of a search: a list under a chart, and lanes.

import { chart } from "../components/chart.js";
import { answer, count, empty, failure, hasSeveralClusters, notes, sentence } from "../components/common.js";
import { filters, toggle } from "../components/filters.js";
import { lanes } from "../components/lanes.js";
import { pager, rows, steady } from "../components/rows.js";
import { h } from "../dom.js";
import { ask, isCurrent } from "../requests.js";
import { FILTERS, href, hrefTo, isFiltered, param, searchQuery } from "../router.js";
import { clock, stamp } from "../time.js";

/** @param {string} view */
const titleOf = (view) => [[param("q"), ...FILTERS.map(param)].filter(Boolean).join(" "), view].filter(Boolean).join(" · ");

/** Why the answer may lack events that the store has. @param {Searched} searched */
function shortfall({ problem, cutAt }) {
  const earlier = cutAt && h("a", { href: href({ to: stamp(cutAt) }) }, "Show the events before that");
  return [problem && failure(`Some events could not be read: ${problem}`), cutAt && h("p.notice", {}, `This is only what happened since ${clock(cutAt)}, since the page holds no more at once. `, earlier)];
}

/** @param {Searched} searched @param {Answers["health"] | undefined} health */
function nothingFound({ isLoading, notes: all, from, to }, health) {
  if (isLoading) return empty(h("p", {}, "Nothing fits so far. Earlier events are still loading."));
  const reasons = all.filter((note) => note.kind === "retention" || note.kind === "unwatched").map((note) => h("p", {}, sentence(note.text)));
  return empty(
    h("h2", {}, isFiltered() ? "No event fits" : "No events yet"),
    h("p", {}, isFiltered() ? `None from ${clock(from)} to ${clock(to)} fits these filters.` : "They appear here as soon as the bridge stores them."),
    reasons,
    health?.isRestricted && h("p", {}, "You see only what your Kubernetes rights let you list."),
    isFiltered() && h("a.button", { href: hrefTo({ view: param("view") }) }, "Clear the filters"),
  );
}

/** @param {import("../requests.js").Asked<Searched>} asked @param {import("../main.js").Context} context */
function currency(asked, { isLive, health }) {
  if (asked.data?.isLoading) return "still loading";
  if (!asked.data?.follows || param("before") || !health) return "";
  return isLive && !asked.data.problem && (isCurrent(asked) || asked.isForEarlierQuestion) ? "live" : "not live";
}

/** @param {import("../main.js").Context} context @returns {import("../main.js").View} */
export function timelineView(context) {
  const asked = ask("events", "events", { ...searchQuery(), before: param("before") }, { every: 1500, keeps: true });
  const content = answer(asked, "events", (events) => {
    const held = steady("timeline", events.rows, asked.isForEarlierQuestion);
    const summary = h("p.summary", {}, h("strong", {}, count(events.count, "event")), currency(asked, context) && `, ${currency(asked, context)}`);
    const onlyRepeats = events.count > 0 && !param("before") && empty(h("p", {}, "These events only repeat others. “Every event” shows them."));
    const list = held.rows.length > 0 ? h("div.card", {}, rows(held.rows, "Events", hasSeveralClusters(context.health))) : onlyRepeats || nothingFound(events, context.health);
    const toggles = h("div.buttons", {}, toggle("Hide status changes", "status", "no"), toggle("Every event", "all", "yes"));
    return [chart(events), shortfall(events), h("div.line", {}, summary, toggles), held.button, list, pager(events.older, events.newer), notes(events.notes)];
  });
  return { title: titleOf("Timeline"), content: [h("h1.visually-hidden", {}, "Timeline"), filters(context.health), content] };
}

/** @param {import("../main.js").Context} context @returns {import("../main.js").View} */
export function lanesView(context) {
  const asked = ask("lanes", "lanes", searchQuery(), { every: 3000, keeps: true });
  const content = answer(asked, "lanes", (all) => {
    const more = all.hasMore && ". These changed last; a filter shows others";
    const summary = h("p.summary", {}, h("strong", {}, count(all.lanes.length, "object")), currency(asked, context) && `, ${currency(asked, context)}`, more);
    return [shortfall(all), all.lanes.length > 0 ? [summary, lanes(all)] : nothingFound(all, context.health), notes(all.notes)];
  });
  return { title: titleOf("Lanes"), content: [h("h1.visually-hidden", {}, "Lanes"), filters(context.health), content] };
}
