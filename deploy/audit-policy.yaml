# For kube-apiserver's --audit-policy-file: who wrote what, with no object's content.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    resources:
      - { group: "", resources: [events] }
      - { group: events.k8s.io }
      - { group: coordination.k8s.io }
      - { group: authentication.k8s.io }
      - { group: authorization.k8s.io }
  # The body of a deletion or an eviction is its options. Without them, a dry run looks real.
  - level: Request
    verbs: [delete, deletecollection]
  - level: Request
    resources: [{ group: "", resources: [pods/eviction] }]
  - level: Metadata
    verbs: [create, update, patch]
