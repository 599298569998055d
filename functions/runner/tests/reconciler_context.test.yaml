name: each read gives what the log has, and each write is made
now: 2026-03-02T09:30:00Z
objects:
  - { kind: ConfigMap, metadata: { name: source, namespace: platform }, data: { a: b } }
  - &old { kind: ConfigMap, metadata: { name: old, namespace: shop, labels: { old: "true" } } }
  - &here { kind: Pod, metadata: { name: here, namespace: shop }, spec: { nodeName: a } }
  - &elsewhere { kind: Pod, metadata: { name: elsewhere, namespace: shop }, spec: { nodeName: b } }
  - { kind: Node, metadata: { name: a, labels: { size: small } } }
absent: [*old, *here]
expect:
  - *elsewhere
  - { kind: ConfigMap, metadata: { name: copy, namespace: shop }, data: { a: b } }
  - kind: Node
    metadata: { name: a, annotations: { scheduled: "2026-03-02T07:00:00Z", digests: "true false" } }
then:
  - patch: [{ kind: Node, metadata: { name: a, labels: { size: large } } }]
    emits: [{ topic: resized, data: { from: small, by: io.wakeline.k8s.updated } }]
