# The type of each catalogue entry's parameters: one of setting-formats.yaml, or one that checks/_scripts.tpl knows.
# Brackets mean a list.
alerts: { restarts: Count }
copy: { from: DnsLabel, selector: Selector, secrets: [DnsName], configmaps: [DnsName] }
disruption-budget: { selector: Selector, minReplicas: Count, maxUnavailable: CountOrShare }
drain: { conditions: [Text], taints: [LabelKey], maxNodes: Count }
namespace-defaults:
  { selector: Selector, quota: Quantities, requests: Quantities, limits: Quantities, isolate: Switch, role: Text, groupLabel: LabelKey }
out-of-hours: { down: Cron, up: Cron, timeZone: TimeZone, label: LabelKey }
reload: { all: Switch, secrets: Switch }
server-labels: { prefix: DnsName, keys: [Text] }
ttl: { resources: [ResourceName], warning: TimeToLive }
