name: a copy follows its source, is repaired, and goes when its namespace is no longer chosen
params: { from: platform, secrets: [registry] }
objects:
  - { kind: Secret, metadata: { name: registry, namespace: platform }, type: Opaque, data: { a: b25l, b: dHdv } }
  - { kind: Namespace, metadata: { name: shop, labels: { wakeline.io/copies: "true" } } }
  - { kind: Namespace, metadata: { name: other } }
expect: [{ kind: Secret, metadata: { name: registry, namespace: shop }, data: { a: b25l, b: dHdv } }]
absent: [{ kind: Secret, metadata: { name: registry, namespace: other } }]
then:
  - patch: [{ kind: Secret, metadata: { name: registry, namespace: platform }, data: { a: bmV3, b: null } }]
    expect: &same [{ kind: Secret, metadata: { name: registry, namespace: shop }, data: { a: bmV3, b: null, c: null } }]
  - patch: [{ kind: Secret, metadata: { name: registry, namespace: shop }, data: { a: b2xk, c: b2xk } }]
    expect: *same
  - patch: [{ kind: Namespace, metadata: { name: shop, labels: null } }]
    absent: [{ kind: Secret, metadata: { name: registry, namespace: shop } }]
---
name: a namespace's own object is left alone
params: { configmaps: [ca] }
objects:
  - { kind: ConfigMap, metadata: { name: ca }, data: { a: theirs } }
  - { kind: ConfigMap, metadata: { name: ca, namespace: shop }, data: { a: ours } }
  - { kind: Namespace, metadata: { name: shop, labels: { wakeline.io/copies: "true" } } }
refuses: did not make it
writes: 0
