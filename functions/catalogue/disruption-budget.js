// Gives each Deployment with several replicas a disruption budget, unless another budget covers its Pods.

export const defaults = { selector: "", minReplicas: 2, /** @type {number | string} */ maxUnavailable: 1 };

/** @type {(params: typeof defaults) => Wakeline.Meta} */
export const meta = ({ selector }) => ({ watch: { resource: "deployments", selector }, writes: { poddisruptionbudgets: ["apply"] } });

function selects({ matchLabels = {}, matchExpressions = [] }, labels) {
  const holds = ({ key, operator, values }) =>
    ({ In: values?.includes(labels[key]), NotIn: !values?.includes(labels[key]), Exists: key in labels, DoesNotExist: !(key in labels) })[operator];
  return Object.entries(matchLabels).every(([key, value]) => labels[key] === value) && matchExpressions.every(holds);
}

/** @type {Wakeline.Reconcile<typeof defaults>} */
export function reconcile({ metadata: { name }, spec }, ctx) {
  if ((spec.replicas ?? 1) < ctx.params.minReplicas) return;
  // Kubernetes evicts no Pod that two budgets cover, so this one must cover no other workload's Pods either.
  const covers = (selector, { template }) => selector && selects(selector, template.metadata.labels ?? {});
  const isTheirs = ({ metadata }) => metadata.name !== `${name}-default` || !metadata.labels?.["wakeline.io/managed"];
  if (ctx.list("poddisruptionbudgets").some((budget) => isTheirs(budget) && covers(budget.spec.selector, spec))) return;
  if (ctx.list("deployments").some((other) => other.metadata.name !== name && covers(spec.selector, other.spec))) return;
  const rule = { selector: spec.selector, maxUnavailable: ctx.params.maxUnavailable, unhealthyPodEvictionPolicy: "AlwaysAllow" };
  ctx.apply({ apiVersion: "policy/v1", kind: "PodDisruptionBudget", metadata: { name: `${name}-default` }, spec: rule }, `${name} has several replicas.`);
}
