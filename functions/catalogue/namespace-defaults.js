// Gives each chosen namespace a quota, default limits, a network policy and a role binding.

export const defaults = {
  selector: "team",
  /** @type {object | null} */ quota: { pods: "50" },
  /** @type {object | null} */ requests: { cpu: "100m", memory: "128Mi" },
  /** @type {object | null} */ limits: null,
  isolate: false,
  role: "",
  groupLabel: "team",
};

/** @type {(params: typeof defaults) => Wakeline.Meta} */
export const meta = ({ selector, role }) => ({
  watch: { resource: "namespaces", selector },
  writes: { resourcequotas: ["apply"], limitranges: ["apply"], networkpolicies: ["apply"], ...(role && { rolebindings: ["apply"] }) },
});

/** @type {Wakeline.Reconcile<typeof defaults>} */
export function reconcile(namespace, ctx) {
  const { quota, requests, limits, isolate, role, groupLabel } = ctx.params;
  const apply = (apiVersion, kind, rest, name = "defaults") =>
    ctx.apply({ apiVersion, kind, metadata: { name }, ...rest }, `Each chosen namespace has this ${kind}.`);
  if (quota) apply("v1", "ResourceQuota", { spec: { hard: quota } });
  if (requests || limits) {
    apply("v1", "LimitRange", { spec: { limits: [{ type: "Container", defaultRequest: requests, default: limits }] } });
  }
  if (isolate) {
    const spec = { podSelector: {}, policyTypes: ["Ingress"], ingress: [{ from: [{ podSelector: {} }] }] };
    apply("networking.k8s.io/v1", "NetworkPolicy", { spec });
  }
  const group = namespace.metadata.labels?.[groupLabel];
  if (role && group) {
    const apiGroup = "rbac.authorization.k8s.io";
    const binding = { roleRef: { apiGroup, kind: "ClusterRole", name: role }, subjects: [{ apiGroup, kind: "Group", name: group }] };
    // A binding's role cannot change, so another role makes another binding.
    apply(`${apiGroup}/v1`, "RoleBinding", binding, `defaults-${role}`);
  }
}
