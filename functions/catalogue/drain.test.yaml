name: one Node at a time is drained, and is opened again when it is well
objects:
  - { kind: Node, metadata: { name: a }, status: { conditions: [{ type: KernelDeadlock, status: "True" }] } }
  - { kind: Node, metadata: { name: b }, spec: { taints: [{ key: wakeline.io/drain }] } }
  - &web { kind: Pod, metadata: { name: web, ownerReferences: [{ kind: ReplicaSet, controller: true }] }, spec: { nodeName: a } }
  - &agent { kind: Pod, metadata: { name: agent, ownerReferences: [{ kind: DaemonSet, controller: true }] }, spec: { nodeName: a } }
  - &bare { kind: Pod, metadata: { name: bare }, spec: { nodeName: a } }
  - &later { kind: Pod, metadata: { name: later, ownerReferences: [{ kind: ReplicaSet, controller: true }] }, spec: { nodeName: b } }
absent: [*web]
expect:
  - { kind: Node, metadata: { name: a }, spec: { unschedulable: true } }
  - { kind: Node, metadata: { name: b }, spec: { unschedulable: null } }
  - *agent
  - *bare
  - *later
then:
  - patch: [{ kind: Node, metadata: { name: a }, status: { conditions: [] } }]
    absent: [*later]
    expect: [{ kind: Node, metadata: { name: a }, spec: { unschedulable: null } }]
---
name: a Node that someone else had cordoned stays so
objects: [{ kind: Node, metadata: { name: a }, spec: { unschedulable: true, taints: [{ key: wakeline.io/drain }] } }]
then:
  - patch: [{ kind: Node, metadata: { name: a }, spec: { taints: null } }]
    expect: [{ kind: Node, metadata: { name: a, labels: { wakeline.io/draining: null } }, spec: { unschedulable: true } }]
