name: a Deployment with no team gets one
objects:
  - { kind: Deployment, metadata: { name: web } }
expect:
  - { kind: Deployment, metadata: { name: web, labels: { team: platform } } }
---
name: a Deployment keeps its own team
objects:
  - { kind: Deployment, metadata: { name: web, labels: { team: shop } } }
writes: 0
