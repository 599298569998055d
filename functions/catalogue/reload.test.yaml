name: a change of data restarts the workload, and neither the first look nor a new label does
objects:
  - { kind: ConfigMap, metadata: { name: settings }, data: { a: "1" } }
  - { kind: Secret, metadata: { name: db-password }, data: { password: b25l } }
  - kind: Deployment
    metadata: { name: web, annotations: { reloader.stakater.com/auto: "true" } }
    spec:
      template:
        spec:
          containers: [{ envFrom: [{ configMapRef: { name: settings } }] }]
          volumes: [{ secret: { secretName: db-password } }]
expect: &untouched
  - { kind: Deployment, metadata: { name: web }, spec: { template: { metadata: null } } }
then:
  - patch:
      - { kind: ConfigMap, metadata: { name: settings, labels: { a: b } } }
      - { kind: Secret, metadata: { name: db-password, labels: { a: b } } }
    writes: 0
    expect: *untouched
  - patch: [{ kind: ConfigMap, metadata: { name: settings }, data: { a: "2" } }]
    after: 1h
    expect:
      - kind: Deployment
        metadata: { name: web }
        spec: { template: { metadata: { annotations: { wakeline.io/reloaded-at: "2026-01-01T00:00:00.000Z" } } } }
  - patch: [{ kind: Secret, metadata: { name: db-password }, data: { password: dHdv } }]
    expect:
      - kind: Deployment
        metadata: { name: web }
        spec: { template: { metadata: { annotations: { wakeline.io/reloaded-at: "2026-01-01T01:00:00.000Z" } } } }
  - delete: [{ kind: ConfigMap, metadata: { name: settings } }]
    writes: 0
---
name: only what the annotations choose counts
objects:
  - { kind: ConfigMap, metadata: { name: named }, data: { a: "1" } }
  - { kind: ConfigMap, metadata: { name: used }, data: { a: "1" } }
  - { kind: ConfigMap, metadata: { name: matched, annotations: { reloader.stakater.com/match: "true" } }, data: { a: "1" } }
  - kind: StatefulSet
    metadata: { name: by-name, annotations: { configmap.reloader.stakater.com/reload: "named, other" } }
    spec: &spec
      template: { spec: { volumes: [{ configMap: { name: used } }, { projected: { sources: [{ configMap: { name: matched } }] } }] } }
  - { kind: DaemonSet, metadata: { name: by-search, annotations: { reloader.stakater.com/search: "true" } }, spec: *spec }
  - { kind: Deployment, metadata: { name: plain }, spec: *spec }
writes: 2
then:
  - { patch: [{ kind: ConfigMap, metadata: { name: used }, data: { a: "2" } }], writes: 0 }
  - { patch: [{ kind: ConfigMap, metadata: { name: named }, data: { a: "2" } }], writes: 1 }
  - { patch: [{ kind: ConfigMap, metadata: { name: matched }, data: { a: "2" } }], writes: 1 }
