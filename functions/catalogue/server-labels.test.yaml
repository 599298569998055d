name: the labels follow the server's metadata, as far as that fits a label
objects: [{ kind: Node, metadata: { name: a, labels: { own: kept } }, spec: { providerID: "openstack:///s1" } }]
writes: 0
then:
  - events:
      - subject: openstack.compute.server.p.s1.created
        data: { service: compute, resource: server, object: { id: s1, project_id: p, metadata: { rack: r1, note: two words } } }
    expect: [{ kind: Node, metadata: { name: a, labels: { server.wakeline.io/rack: r1, server.wakeline.io/note: null } } }]
  - events:
      - subject: openstack.compute.server.p.s1.updated
        data: { service: compute, resource: server, object: { id: s1, project_id: p, metadata: { tier: gold } } }
    expect: [{ kind: Node, metadata: { name: a, labels: { own: kept, server.wakeline.io/rack: null, server.wakeline.io/tier: gold } } }]
