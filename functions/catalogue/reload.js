// Restarts a workload when a ConfigMap or a Secret that it uses changes. It honours Reloader's annotations.

export const defaults = { all: false, secrets: true };

const WORKLOADS = ["deployments", "statefulsets", "daemonsets"];
const RELOADER = "reloader.stakater.com";
const SEEN = "wakeline.io/reload";

/** @type {(params: typeof defaults) => Wakeline.Meta} */
export const meta = ({ secrets }) => ({
  watch: WORKLOADS,
  reads: secrets ? ["configmaps", "secrets"] : ["configmaps"],
  writes: Object.fromEntries(WORKLOADS.map((resource) => [resource, ["patch"]])),
});

/** The names of the objects of one kind, `configMap` or `secret`, that a Pod uses. */
function used({ containers = [], initContainers = [], volumes = [] }, kind) {
  /** @type {any[]} */
  const [all, mounts] = [[...containers, ...initContainers], volumes];
  return [
    ...all.flatMap((one) => one.env ?? []).map((variable) => variable.valueFrom?.[`${kind}KeyRef`]),
    ...all.flatMap((one) => one.envFrom ?? []).map((source) => source[`${kind}Ref`]),
    ...mounts.flatMap((volume) => volume.projected?.sources ?? [volume]).map((source) => source[kind]),
  ].flatMap((reference) => reference?.name ?? reference?.secretName ?? []);
}

/** @type {Wakeline.Reconcile<typeof defaults>} */
export function reconcile(workload, ctx) {
  const own = { ...workload.spec.template.metadata?.annotations, ...workload.metadata.annotations };
  const listed = (key) => (own[key] ?? "").split(",").map((name) => name.trim()).filter(Boolean);
  const digests = {};
  for (const kind of ctx.params.secrets ? ["configMap", "secret"] : ["configMap"]) {
    const resource = kind.toLowerCase();
    const says = (name, key) => ctx.get(resource, name)?.metadata.annotations?.[`${RELOADER}/${key}`] === "true";
    const auto = own[`${resource}.${RELOADER}/auto`] ?? own[`${RELOADER}/auto`] ?? String(ctx.params.all);
    const isChosen = (name) => auto === "true" || (own[`${RELOADER}/search`] === "true" && says(name, "match"));
    const names = [...used(workload.spec.template.spec, kind).filter(isChosen), ...listed(`${resource}.${RELOADER}/reload`)];
    const excluded = listed(`${resource}s.exclude.${RELOADER}/reload`);
    for (const name of names.filter((name) => !excluded.includes(name) && !says(name, "ignore"))) {
      digests[`${resource}/${name}`] = ctx.digest(resource, name) ?? "none";
    }
  }
  // Keyed by a number made from the name, since redaction would blank a value under a name such as `db-password`.
  const id = (name) => [...name].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 2 ** 32, 0);
  const seen = Object.fromEntries((own[SEEN] ?? "").split(" ").map((entry) => entry.split(":")));
  // An object that is gone keeps its digest: new Pods could not start without it.
  const current = (name) => (digests[name] === "none" ? (seen[id(name)] ?? "none") : digests[name]);
  const names = Object.keys(digests).sort();
  const record = names.map((name) => `${id(name)}:${current(name)}`).join(" ") || null;
  const changed = names.filter((name) => seen[id(name)] && seen[id(name)] !== current(name));
  const restart = { template: { metadata: { annotations: { "wakeline.io/reloaded-at": ctx.now.toISOString() } } } };
  const reason = changed.length > 0 ? `Restarts it: ${changed.join(", ")} changed.` : "Notes the data that it uses.";
  ctx.patch(workload, { metadata: { annotations: { [SEEN]: record } }, spec: changed.length > 0 ? restart : {} }, reason);
}
