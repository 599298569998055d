// A view asks for an answer while it draws, and is drawn again when that comes. Only with `keeps` is an answer shown
// for another question. One that could not be renewed says so.

import { redraw } from "./dom.js";
import { zone } from "./time.js";

/**
 * @template T
 * @typedef {object} Asked
 * @property {T} [data]
 * @property {string} [error] With `data`, that is out of date.
 * @property {boolean} [isForEarlierQuestion] The data is kept only until the new answer comes.
 * @property {number} [at] When the data came.
 */
/** @typedef {Asked<any> & { url: string, stop: AbortController, isUsed: boolean, wake?: () => void }} Slot */

const OUT_OF_DATE = 12_000;
/** @type {Map<string, Slot>} */
const slots = new Map();

/** @param {string} url @param {RequestInit} options */
export async function request(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (!response) throw new Error("The page's server gives no answer. Is `wakeline ui` still running?");
  const body = await response.json().catch(() => ({ error: `The page's server answered ${response.status}.` }));
  if (response.status === 401 && url.startsWith("api/")) renew("session");
  if (!response.ok) throw Object.assign(new Error(body.error), { isLasting: response.status < 500 });
  return body;
}

/** @param {Slot} slot @param {number} every */
async function follow(slot, every) {
  while (!slot.stop.signal.aborted) {
    const began = Date.now();
    try {
      const data = await request(slot.url, { signal: AbortSignal.any([slot.stop.signal, AbortSignal.timeout(120_000)]) });
      Object.assign(slot, { data, error: undefined, at: Date.now() });
    } catch (error) {
      const { message, isLasting } = /** @type {Error & { isLasting?: boolean }} */ (error);
      Object.assign(slot, { error: message, data: isLasting || slot.isForEarlierQuestion ? undefined : slot.data });
    }
    slot.isForEarlierQuestion = false;
    redraw();
    // A slow question is asked less often.
    const pause = slot.error ? 2000 : Math.max(every, 2 * (Date.now() - began));
    await new Promise((resolve) => {
      slot.wake = () => resolve(null);
      if (pause < Infinity) setTimeout(() => document.hidden || resolve(null), pause);
    });
  }
}

/**
 * @template {keyof Answers} Kind
 * @param {Kind} kind
 * @param {string} path
 * @param {Record<string, string | number | null | undefined>} [query]
 * @param {{ every?: number, keeps?: boolean, slot?: string }} [options] With `keeps`, the last answer stays until the next.
 * @returns {Asked<Answers[Kind]>}
 */
export function ask(kind, path, query = {}, { every = Infinity, keeps = false, slot: name = kind } = {}) {
  const given = Object.entries({ ...query, zone: query.from || query.to ? zone() : "" }).filter(([, value]) => value);
  const url = `api/${path}?${new URLSearchParams(given.map(([key, value]) => [key, String(value)]))}`;
  let slot = slots.get(name);
  if (slot?.url !== url) {
    slot?.stop.abort();
    const data = keeps ? slot?.data : undefined;
    slot = { url, data, isForEarlierQuestion: Boolean(data), stop: new AbortController(), isUsed: true };
    slots.set(name, slot);
    follow(slot, every);
  }
  slot.isUsed = true;
  return slot;
}

/** @param {string} name */
const renew = (name) => slots.get(name)?.wake?.();

/** @param {Asked<unknown>} asked */
export const isCurrent = ({ error, at }) => !error && Date.now() - (at ?? 0) < OUT_OF_DATE;

/** Call it after each drawing. */
export function dropUnused() {
  for (const [name, slot] of slots) {
    if (!slot.isUsed) {
      slot.stop.abort();
      slots.delete(name);
    }
    slot.isUsed = false;
  }
}

document.addEventListener("visibilitychange", () => [...slots.keys()].forEach(renew));
