name: the quota follows the team's size, and goes with the team
params: { pods: "20" }
objects:
  - { kind: Namespace, metadata: { name: shop, labels: { team: sales } } }
expect:
  - { kind: ResourceQuota, metadata: { name: default, namespace: shop }, spec: { hard: { pods: "20" } } }
then:
  - objects:
      - { kind: ConfigMap, metadata: { name: quota-sizes, namespace: platform }, data: { sales: "80" } }
    expect:
      - { kind: ResourceQuota, metadata: { name: default, namespace: shop }, spec: { hard: { pods: "80" } } }
  - patch:
      - { kind: Namespace, metadata: { name: shop, labels: null } }
    absent:
      - { kind: ResourceQuota, metadata: { name: default, namespace: shop } }
