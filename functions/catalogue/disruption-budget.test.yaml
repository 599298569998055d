name: the budget comes with the second replica, and gives way to the team's own
objects:
  - kind: Deployment
    metadata: { name: web }
    spec: { replicas: 1, selector: { matchLabels: { app: web } }, template: { metadata: { labels: { app: web } } } }
writes: 0
then:
  - patch: [{ kind: Deployment, metadata: { name: web }, spec: { replicas: 3 } }]
    expect:
      - &budget { kind: PodDisruptionBudget, metadata: { name: web-default }, spec: { maxUnavailable: 1, selector: { matchLabels: { app: web } } } }
  - objects:
      - &theirs { kind: PodDisruptionBudget, metadata: { name: zone }, spec: { selector: { matchExpressions: [{ key: app, operator: Exists }] } } }
    absent: [*budget]
  - { delete: [*theirs], expect: [*budget] }
  - { delete: [{ kind: Deployment, metadata: { name: web } }], absent: [*budget] }
---
name: no Pod gets two budgets where one selector covers a canary too
objects:
  - kind: Deployment
    metadata: { name: web }
    spec: { replicas: 3, selector: { matchLabels: { app: web } }, template: { metadata: { labels: { app: web } } } }
  - kind: Deployment
    metadata: { name: web-canary }
    spec: { replicas: 2, selector: { matchLabels: &canary { app: web, track: canary } }, template: { metadata: { labels: *canary } } }
expect: [{ kind: PodDisruptionBudget, metadata: { name: web-canary-default } }]
absent: [{ kind: PodDisruptionBudget, metadata: { name: web-default } }]
---
name: a budget that another function keeps counts as the team's own
objects:
  - kind: PodDisruptionBudget
    metadata: { name: zone, labels: { wakeline.io/managed: "true" } }
    spec: { selector: { matchLabels: { app: web } } }
  - kind: Deployment
    metadata: { name: web }
    spec: { replicas: 3, selector: { matchLabels: { app: web } }, template: { metadata: { labels: { app: web } } } }
writes: 0
