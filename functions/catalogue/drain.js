// Cordons a Node that has one of some conditions or taints, and evicts its Pods. Only so many Nodes at a time.

export const defaults = { conditions: ["KernelDeadlock", "ReadonlyFilesystem"], taints: ["wakeline.io/drain"], maxNodes: 1 };

/** @type {Wakeline.Meta} */
export const meta = { watch: "nodes", status: true, writes: { nodes: ["patch"], pods: ["evict"] } };

const DRAINING = "wakeline.io/draining";
const isDraining = (node) => node.metadata.labels?.[DRAINING] !== undefined;

function cause(node, { conditions, taints }) {
  const condition = node.status?.conditions?.find(({ type, status }) => status === "True" && conditions.includes(type));
  return condition?.type ?? node.spec?.taints?.find(({ key }) => taints.includes(key))?.key;
}

/** @type {Wakeline.Reconcile<typeof defaults>} */
export function reconcile(node, ctx) {
  const { name, labels } = node.metadata;
  const why = cause(node, ctx.params);
  const set = (mark, spec, reason) => ctx.patch(node, { metadata: { labels: { [DRAINING]: mark } }, spec }, reason);
  if (!why) {
    // A Node that someone else had cordoned stays so.
    if (isDraining(node)) set(null, labels?.[DRAINING] === "cordoned" ? { unschedulable: null } : {}, "It is well again.");
    return;
  }
  const draining = ctx.list("nodes", { selector: DRAINING }).map((other) => other.metadata.name);
  if (!isDraining(node)) {
    const mark = node.spec?.unschedulable ? "was-cordoned" : "cordoned";
    if (draining.length < ctx.params.maxNodes) set(mark, { unschedulable: true }, `It has ${why}.`);
    return;
  }
  // Several can take the last place at the same moment. Those after the first by name give it back.
  if (draining.indexOf(name) >= ctx.params.maxNodes) {
    return set(null, labels?.[DRAINING] === "cordoned" ? { unschedulable: null } : {}, "It waits for other Nodes.");
  }
  for (const pod of ctx.list("pods", { node: name })) {
    const controller = pod.metadata.ownerReferences?.find((owner) => owner.controller)?.kind ?? "Node";
    const hasEnded = ["Succeeded", "Failed"].includes(pod.status?.phase);
    // Nothing would start a Pod with no controller again.
    if (!hasEnded && !["DaemonSet", "Node"].includes(controller)) ctx.evict(pod, `Its Node ${name} has ${why}.`);
  }
}
