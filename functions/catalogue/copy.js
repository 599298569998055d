// Copies Secrets and ConfigMaps to the namespaces that a selector chooses, and keeps the copies in step.

export const defaults = {
  from: "default",
  selector: "wakeline.io/copies=true",
  /** @type {string[]} */ secrets: [],
  /** @type {string[]} */ configmaps: [],
};

const resources = (params) => ["secrets", "configmaps"].filter((resource) => params[resource].length > 0);

/** @type {(params: typeof defaults) => Wakeline.Meta} */
export const meta = (params) => ({
  watch: { resource: "namespaces", selector: params.selector },
  writes: Object.fromEntries(resources(params).map((resource) => [resource, ["apply"]])),
});

/** @type {Wakeline.Reconcile<typeof defaults>} */
export function reconcile(namespace, ctx) {
  const { from } = ctx.params;
  if (namespace.metadata.name === from) return;
  for (const resource of resources(ctx.params)) {
    for (const name of ctx.params[resource]) {
      const source = ctx.get(resource, name, from);
      if (!source) continue;
      const { apiVersion, kind, type } = source;
      const copy = { apiVersion, kind, type, metadata: { name }, data: ctx.copyOf(resource, name, from) };
      ctx.apply(copy, `Keeps it the same as ${from}/${name}.`);
    }
  }
}
