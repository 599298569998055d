// Gives each Deployment that has no `team` label the one in the parameters.

export const defaults = { team: "platform" };

/** @type {Wakeline.Meta} */
export const meta = { watch: "deployments", writes: { deployments: ["patch"] } };

/** @type {Wakeline.Reconcile<typeof defaults>} */
export function reconcile(deployment, ctx) {
  if (deployment.metadata.labels?.team) return;
  ctx.patch(deployment, { metadata: { labels: { team: ctx.params.team } } }, "It has no team.");
}
