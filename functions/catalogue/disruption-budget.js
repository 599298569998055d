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
  // Kubernetes evicts no Pod that two budgets cover. Of two that this function made, the first by name stays.
  const own = `${name}-default`;
  const comesFirst = ({ metadata }) => !metadata.labels?.["wakeline.io/managed"] || metadata.name < own;
  const covers = (budget) => budget.spec.selector && selects(budget.spec.selector, spec.template.metadata.labels ?? {});
  if (ctx.list("poddisruptionbudgets").filter(comesFirst).some(covers)) return;
  const rule = { selector: spec.selector, maxUnavailable: ctx.params.maxUnavailable, unhealthyPodEvictionPolicy: "AlwaysAllow" };
  ctx.apply({ apiVersion: "policy/v1", kind: "PodDisruptionBudget", metadata: { name: own }, spec: rule }, `${name} has several replicas.`);
}
