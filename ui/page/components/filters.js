// The search box, and an exact filter for each field that offers its values with their counts.

import { h, redraw } from "../dom.js";
import { ask } from "../requests.js";
import { FILTERS, drafts, go, href, hrefTo, isFiltered, param, searchQuery } from "../router.js";
import { hasSeveralClusters } from "./common.js";
import { period } from "./period.js";

/** The filter whose values are shown, and the one that the arrow keys have reached. */
let open = { name: "", active: -1 };
let areShown = false;
let typing = { timer: 0, hasEntry: false };

/** @param {Event} event */
const valueOf = (event) => /** @type {HTMLInputElement} */ (event.target).value;

function searchBox() {
  // All that is typed in one go takes one step of Back.
  const search = () => {
    if (drafts.has("q")) go(href({ q: drafts.get("q") }), typing.hasEntry);
    typing.hasEntry = true;
  };
  return h("input.search", {
    id: "q",
    type: "search",
    "aria-label": "Search",
    placeholder: "Search: shop, deploy/web, an image, a user, -pod",
    autocomplete: "off",
    spellcheck: "false",
    value: drafts.get("q") ?? param("q"),
    /** @param {Event} event */
    oninput(event) {
      clearTimeout(typing.timer);
      typing = { timer: setTimeout(search, 150), hasEntry: typing.hasEntry && drafts.has("q") };
      drafts.set("q", valueOf(event));
    },
  });
}

/** @param {string} name @param {string} value */
function choose(name, value) {
  drafts.delete(name);
  open = { name: "", active: -1 };
  go(href({ [name]: value.trim() }));
}

/** @param {string} name */
function filter(name) {
  const draft = drafts.get(name);
  // Kinds, actions and labels may be lists.
  const typed = draft?.split(",").at(-1) ?? "";
  const before = draft?.slice(0, draft.length - typed.length) ?? "";
  const isOpen = open.name === name;
  const asked = isOpen ? ask("values", `values/${name}`, { ...searchQuery(), typed }, { keeps: true, slot: `values ${name}` }) : {};
  const values = asked.data?.values ?? [];
  const show = (active = -1) => {
    open = { name, active };
    redraw();
    requestAnimationFrame(() => document.getElementById(`option-${active}`)?.scrollIntoView({ block: "nearest" }));
  };
  const input = h("input", {
    role: "combobox",
    "aria-expanded": isOpen && values.length > 0,
    "aria-controls": isOpen && values.length > 0 ? "options" : null,
    "aria-autocomplete": "list",
    "aria-activedescendant": isOpen && values[open.active] ? `option-${open.active}` : null,
    placeholder: "any",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    value: draft ?? param(name),
    onclick: () => show(),
    /** @param {Event} event */
    onblur: (event) => (drafts.has(name) || open.name === name) && choose(name, valueOf(event)),
    /** @param {Event} event */
    oninput(event) {
      drafts.set(name, valueOf(event));
      show();
    },
    /** @param {KeyboardEvent} event */
    onkeydown(event) {
      if (event.key === "ArrowDown") show(Math.min(open.active + 1, values.length - 1));
      else if (event.key === "ArrowUp") show(Math.max(open.active - 1, -1));
      else if (event.key === "Enter") choose(name, isOpen && values[open.active] ? before + values[open.active].value : valueOf(event));
      else if (event.key === "Escape" && isOpen) choose(name, param(name));
      else return;
      event.preventDefault();
    },
  });
  const options = values.map(({ value, count }, at) =>
    h("li", { id: `option-${at}`, role: "option", "aria-selected": at === open.active, onclick: () => choose(name, before + value) }, h("span", {}, value), h("span.number", {}, count.toLocaleString("en"))),
  );
  const remark = asked.error ?? (!asked.data ? "Loading…" : values.length === 0 ? "No event has such a value." : asked.data.hasMore && "Type to see others.");
  /** @param {Event} event */
  const keepFocus = (event) => event.preventDefault();
  const list = values.length > 0 && h("ul", { id: "options", role: "listbox", "aria-label": `Values of ${name}` }, options);
  return h(
    "div.filter",
    { key: name, class: param(name) && "is-set" },
    h("label", {}, h("span", {}, name[0].toUpperCase() + name.slice(1)), input),
    isOpen && h("div.options", { onmousedown: keepFocus }, list, remark && h("p", { role: "status" }, remark)),
  );
}

/** @param {string} label @param {string} name @param {string} value */
export function toggle(label, name, value) {
  const checked = param(name) === value;
  return h("label.toggle", { key: name }, h("input", { type: "checkbox", checked, onchange: () => go(href({ [name]: checked ? null : value })) }), label);
}

/** @param {Answers["health"] | undefined} health @param {{ names?: string[], hasSearch?: boolean }} [options] */
export function filters(health, { names = FILTERS, hasSearch = true } = {}) {
  const shown = names.filter((name) => name !== "cluster" || param(name) || hasSeveralClusters(health));
  const set = shown.filter(param).length;
  const onclick = () => {
    areShown = !areShown;
    redraw();
  };
  return h(
    "section.filters",
    { "aria-label": "Filters", role: "search", class: areShown && "are-shown" },
    h("div.line", {}, hasSearch && searchBox(), h("button.button.more", { onclick, "aria-expanded": areShown }, `Filters${set ? ` (${set})` : ""}`), period()),
    h("div.line.fields", {}, shown.map(filter), isFiltered() && h("a.clear", { href: hrefTo({ view: param("view") }) }, "Clear all")),
  );
}
