name: a crash loop is one message, however long it lasts
objects:
  - kind: Pod
    metadata: { name: web }
    status: { containerStatuses: [{ name: app, restartCount: 1, state: &waits { waiting: { reason: CrashLoopBackOff } } }] }
emits: []
then:
  - patch: [{ kind: Pod, metadata: { name: web }, status: { containerStatuses: [{ name: app, restartCount: 3, state: *waits }] } }]
    emits: [{ topic: crash-loop, data: { message: "Pod default/web: app keeps crashing." } }]
  - patch: [{ kind: Pod, metadata: { name: web }, status: { containerStatuses: [{ name: app, restartCount: 4, state: *waits }] } }]
    emits: []
---
name: a kill and a failed Job each give one
objects:
  - { kind: Pod, metadata: { name: web }, status: { containerStatuses: [{ name: app, lastState: { terminated: { reason: OOMKilled } } }] } }
  - { kind: Job, metadata: { name: once }, status: { conditions: [{ type: Failed, status: "True", reason: DeadlineExceeded }] } }
emits: [{ topic: out-of-memory }, { topic: job-failed }]
---
name: a new image gives one, and a new label none
objects: [{ kind: Deployment, metadata: { name: web }, spec: { template: { spec: { containers: [{ name: app, image: "app:1" }] } } } }]
then:
  - { patch: [{ kind: Deployment, metadata: { name: web, labels: { a: b } } }], emits: [] }
  - patch: [{ kind: Deployment, metadata: { name: web }, spec: { template: { spec: { containers: [{ name: app, image: "app:2" }] } } } }]
    emits: [{ topic: image-changed, data: { message: "Deployment default/web: from app:1 to app:2." } }]
