// Deletes an object when its time is up, after a warning. It honours kube-janitor's annotations.

export const defaults = { resources: ["deployments", "statefulsets", "jobs", "cronjobs", "services"], warning: "1h" };

const SECONDS = { s: 1, m: 60, h: 3600, d: 86400, w: 604800 };
const WARNED = "wakeline.io/expires-at";

/** @type {(params: typeof defaults) => Wakeline.Meta} */
export const meta = ({ resources, warning }) => {
  milliseconds(warning); // A wrong one fails the load, and not each object.
  return { watch: resources, writes: Object.fromEntries(resources.map((resource) => [resource, ["patch", "delete"]])) };
};

function milliseconds(text) {
  const [, number, unit] = /^(\d+)([smhdw])$/.exec(text.trim()) ?? [];
  if (!unit) throw new Error(`"${text}" is not a duration: write one like 30m, 12h or 7d`);
  return Number(number) * SECONDS[unit] * 1000;
}

function time(text) {
  const [, day, clock = "00:00"] = /^(\d{4}-\d\d-\d\d)(?:T(\d\d:\d\d(?::\d\d)?)Z?)?$/.exec(text.trim()) ?? [];
  const parsed = Date.parse(`${day}T${clock}Z`);
  if (Number.isNaN(parsed) || !new Date(parsed).toISOString().startsWith(day)) throw new Error(`"${text}" is not a time: write one like 2026-03-01T18:00:00Z`);
  return parsed;
}

/** @type {Wakeline.Reconcile<typeof defaults>} */
export function reconcile(object, ctx) {
  const { "janitor/ttl": ttl, "janitor/expires": expires, [WARNED]: warned } = object.metadata.annotations ?? {};
  // Its controller would only make it again.
  if (object.metadata.ownerReferences?.some((owner) => owner.controller)) return;
  const byTtl = ttl && ttl !== "forever" ? Date.parse(object.metadata.creationTimestamp) + milliseconds(ttl) : Infinity;
  const end = Math.min(byTtl, expires ? time(expires) : Infinity);
  const [now, warning] = [ctx.now.getTime(), milliseconds(ctx.params.warning)];
  const mark = (value, reason) => ctx.patch(object, { metadata: { annotations: { [WARNED]: value } } }, reason);
  if (now < end - warning) {
    if (end < Infinity) ctx.requeueAt(end - warning);
    return mark(null, "Its time was extended.");
  }
  // An object whose time was up before anyone was warned gets the whole warning.
  const due = warned && Date.parse(warned) >= end ? Date.parse(warned) : now > end ? now + warning : end;
  const at = new Date(due).toISOString();
  if (warned === at) ctx.emit("expiring", { message: `${object.kind} ${object.metadata.name} will be deleted at ${at}.`, at });
  if (warned && now >= due) return ctx.delete(object, `Its time was up at ${at}.`);
  mark(at, `It will be deleted at ${at}.`);
  ctx.requeueAt(due);
}
