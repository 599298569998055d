name: a team's namespace gets each default, and loses them with its label
params: { isolate: true, role: edit }
objects:
  - { kind: Namespace, metadata: { name: shop, labels: { team: sales } } }
  - { kind: Namespace, metadata: { name: other } }
writes: 4
expect:
  - &quota { kind: ResourceQuota, metadata: { name: defaults, namespace: shop }, spec: { hard: { pods: "50" } } }
  - { kind: LimitRange, metadata: { name: defaults, namespace: shop }, spec: { limits: [{ defaultRequest: { cpu: 100m } }] } }
  - { kind: NetworkPolicy, metadata: { name: defaults, namespace: shop }, spec: { policyTypes: [Ingress] } }
  - &binding { kind: RoleBinding, metadata: { name: defaults-edit, namespace: shop }, subjects: [{ name: sales }] }
then:
  - { delete: [*quota], expect: [*quota] }
  - patch: [{ kind: Namespace, metadata: { name: shop, labels: { team: null } } }]
    absent: [*quota, *binding]
