// Gives a Node the metadata of its OpenStack server as labels.

/** @type {{ prefix: string, keys: string[] }} */
export const defaults = { prefix: "server.wakeline.io", keys: [] };

/** @type {Wakeline.Meta} */
export const meta = { watch: "nodes", reads: ["servers.openstack"], writes: { nodes: ["patch"] } };

const fitsALabel = (text) => /^[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i.test(text);

/** @type {Wakeline.Reconcile<typeof defaults>} */
export function reconcile(node, ctx) {
  const { prefix, keys } = ctx.params;
  const id = /^openstack:\/\/.*\/([^/]+)$/.exec(node.spec?.providerID ?? "")?.[1];
  const server = id && ctx.get("servers.openstack", id);
  // That the log lacks a server says nothing about its metadata.
  if (!server) return;
  const stale = Object.keys(node.metadata.labels ?? {}).filter((key) => key.startsWith(`${prefix}/`));
  const labels = Object.fromEntries(stale.map((key) => [key, /** @type {unknown} */ (null)]));
  for (const [key, value] of Object.entries(server.metadata ?? {})) {
    if ((keys.length === 0 || keys.includes(key)) && fitsALabel(key) && fitsALabel(value)) labels[`${prefix}/${key}`] = value;
  }
  ctx.patch(node, { metadata: { labels } }, `Follows the metadata of the server ${id}.`);
}
