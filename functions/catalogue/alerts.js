// Emits one event for each crash loop, out-of-memory kill, failed Job and change of image. A route sends them on.

export const defaults = { restarts: 3 };

/** @type {Wakeline.Meta} */
export const meta = {
  watch: ["pods", "jobs"],
  status: true,
  subjects: ["deployment", "statefulset", "daemonset"].map((kind) => `k8s.apps.${kind}.*.*.updated`),
};

const nameOf = ({ kind, metadata }) => `${kind} ${metadata.namespace}/${metadata.name}`;

/** @type {Wakeline.Reconcile<typeof defaults>} */
export function reconcile(object, ctx) {
  // The same data for the same object is emitted once, so a message holds nothing that changes during an incident.
  const alert = (topic, text) => ctx.emit(topic, { message: `${nameOf(object)}: ${text}` });
  const { conditions = [], containerStatuses = [], initContainerStatuses = [] } = object.status ?? {};
  const failed = conditions.find(({ type, status }) => type === "Failed" && status === "True");
  if (failed) alert("job-failed", `it has failed (${failed.reason}).`);
  for (const { name, state, lastState, restartCount } of [...initContainerStatuses, ...containerStatuses]) {
    if ([state, lastState].some((one) => one?.terminated?.reason === "OOMKilled")) {
      alert("out-of-memory", `${name} was killed for lack of memory.`);
    } else if (state?.waiting?.reason === "CrashLoopBackOff" && restartCount >= ctx.params.restarts) {
      alert("crash-loop", `${name} keeps crashing.`);
    }
  }
}

/** @type {Wakeline.Handle<typeof defaults>} */
export function handle({ data: { object } }, ctx) {
  const before = ctx.previous?.spec.template.spec.containers ?? [];
  const changes = object.spec.template.spec.containers.flatMap(({ name, image }) => {
    const old = before.find((container) => container.name === name)?.image;
    return old && old !== image ? [`${old} to ${image}`] : [];
  });
  if (changes.length > 0) ctx.emit("image-changed", { message: `${nameOf(object)}: from ${changes.join(", and from ")}.` });
}
