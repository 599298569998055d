name: it is down from Friday evening to Monday morning, in the given zone
params: { timeZone: Europe/Berlin }
now: 2026-01-02T18:00:00Z
objects:
  - &up { kind: Deployment, metadata: { name: web, labels: { wakeline.io/out-of-hours: "true" } }, spec: { replicas: 3 } }
  - { kind: Deployment, metadata: { name: other }, spec: { replicas: 3 } }
after: 59m
writes: 0
then:
  - { after: 1m, writes: 1, expect: [{ kind: Deployment, metadata: { name: web }, spec: { replicas: 0 } }] }
  - { after: 58h 59m, writes: 0 }
  - { after: 1m, expect: [*up] }
---
name: a workload that someone scales up at night stays up
objects: [{ kind: StatefulSet, metadata: { name: db, labels: { wakeline.io/out-of-hours: "true" } }, spec: { replicas: 3 } }]
then:
  - patch: [&one { kind: StatefulSet, metadata: { name: db }, spec: { replicas: 1 } }]
    after: 8h
    expect: [*one]
