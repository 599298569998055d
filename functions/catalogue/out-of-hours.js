// Scales chosen workloads to zero in the evening, and back in the morning.

export const defaults = { down: "0 20 * * *", up: "0 7 * * mon-fri", timeZone: "UTC", label: "wakeline.io/out-of-hours" };

const WORKLOADS = ["deployments", "statefulsets"];
const REPLICAS = "wakeline.io/replicas";

/** @type {(params: typeof defaults) => Wakeline.Meta} */
export const meta = ({ down, up, timeZone }) => ({
  // All of them, so that one which loses the label at night is scaled up again.
  watch: WORKLOADS,
  writes: Object.fromEntries(WORKLOADS.map((resource) => [resource, ["patch"]])),
  schedule: [down, up],
  timeZone,
});

/** @type {Wakeline.Reconcile<typeof defaults>} */
export function reconcile(workload, ctx) {
  const { down, up, label } = ctx.params;
  const isChosen = workload.metadata.labels?.[label] === "true";
  const saved = workload.metadata.annotations?.[REPLICAS];
  const replicas = workload.spec.replicas ?? 1;
  const set = (record, replicas, reason) =>
    ctx.patch(workload, { metadata: { annotations: { [REPLICAS]: record } }, spec: { replicas } }, reason);
  if (isChosen && Number(ctx.lastScheduled(down)) > Number(ctx.lastScheduled(up))) {
    // Whoever scales it up again at night needs it.
    if (!saved && replicas > 0) set(String(replicas), 0, "It is out of hours.");
  } else if (saved) {
    set(null, replicas || Number(saved), "It is needed again.");
  }
}
