// Gives each team's namespace a quota. The ConfigMap platform/quota-sizes can give a team another size.

export const meta = {
  watch: "namespaces",
  reads: ["configmaps"],
  writes: { resourcequotas: ["apply"] },
};

export const defaults = { pods: "20" };

export function reconcile(namespace, ctx) {
  const team = namespace.metadata.labels?.team;
  if (!team) return;
  const sizes = ctx.get("configmaps", "quota-sizes", "platform");
  const hard = { pods: sizes?.data?.[team] ?? ctx.params.pods };
  ctx.apply(
    { apiVersion: "v1", kind: "ResourceQuota", metadata: { name: "default" }, spec: { hard } },
    `Team ${team} gets ${hard.pods} Pods.`,
  );
}
