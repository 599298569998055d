name: an object is deleted at its time, an hour after the warning
objects:
  - &web { kind: Deployment, metadata: { name: web, annotations: { janitor/ttl: 1d } } }
  - { kind: Deployment, metadata: { name: lasting, annotations: { janitor/ttl: forever } } }
after: 22h
writes: 0
then:
  - { after: 90m, expect: [*web], emits: [{ topic: expiring, data: { at: "2026-01-02T00:00:00.000Z" } }] }
  - { after: 30m, absent: [*web], writes: 1, emits: [] }
---
name: one that is overdue gets the whole warning, and a later time saves it
objects:
  - &old { kind: Service, metadata: { name: old, annotations: { janitor/expires: "2025-06-01" } } }
  - { kind: Service, metadata: { name: saved, annotations: { janitor/expires: "2025-06-01T10:00" } } }
after: 59m
expect: [*old]
then:
  - patch: [{ kind: Service, metadata: { name: saved, annotations: { janitor/expires: "2027-01-01T00:00:00Z" } } }]
    after: 1m
    absent: [*old]
    expect: [{ kind: Service, metadata: { name: saved, annotations: { wakeline.io/expires-at: null } } }]
---
name: the warning is not skipped when the runner was down from the mark until the end
objects:
  - &late
    kind: Service
    metadata: { name: late, annotations: { janitor/expires: "2025-06-01", wakeline.io/expires-at: "2025-06-01T00:00:00.000Z" } }
emits: [{ topic: expiring }]
absent: [*late]
---
name: a mistyped duration deletes nothing
objects: [{ kind: Job, metadata: { name: once, annotations: { janitor/ttl: 1 day } } }]
refuses: is not a duration
writes: 0
---
name: an object that is marked to be kept stays
objects: [&kept { kind: Job, metadata: { name: once, annotations: { janitor/ttl: 1m, wakeline.io/keep: "true" } } }]
after: 1h
refuses: it is marked wakeline.io/keep
expect: [*kept]
---
name: a day that no month has deletes nothing
objects: [{ kind: Job, metadata: { name: once, annotations: { janitor/expires: "2025-02-31" } } }]
refuses: is not a time
writes: 0
