# Wakeline's settings (docs/settings.md). With no functions, Wakeline records changes and does not modify the cluster.
# This becomes a ConfigMap, so do not put secrets in it.
config:
  cluster: default
  functions: {}

image:
  # One image, <registry>/wakeline, holds every program. In a released chart, this is the registry of the release.
  registry: localhost
  # The default is the chart's appVersion.
  tag: ""
  # Pins the image, such as sha256:4f53….
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The name of your own Secret of passwords. It needs one key for each program's NATS user, named after the program, and
# the keys `reader` (for people and subscribers), `route` (between NATS servers) and `http-token` (for Knative).
# docs/nats.md has a command that lists the keys for your values.
# Without the key `digest-key`, the digests of ConfigMaps and Secrets change whenever another bridge Pod takes over.
# Each password must begin with a letter. If this is empty, a Job creates the Secret before the first install, and
# `helm uninstall` does not delete it. Otherwise that Job makes only the keys of the plugin agents' authorizer.
existingSecret: ""

# Install the CRDs. `helm uninstall` does not delete them.
crds: true

# Labels for every object and Pod.
commonLabels: {}

# Leave user and group ids to OpenShift. By default true if the cluster has the API security.openshift.io.
openshift: null

nats:
  # Run NATS as part of this release. For an external server, set this to false and set `config.nats.url`.
  bundled: true
  # For an external server: log each program in under its own name, with its password from `existingSecret`.
  externalUsers: false
  # Give each NATS user an account of its own, which makes its permissions hold. Only false turns that off. For an
  # external server, true says that it has those accounts. See docs/nats.md.
  accounts: null
  # Keep the log in the global account $G, as in version 0.1.0. The users then have their accounts on a leaf node in
  # each NATS Pod. By default true if an upgrade finds a log that it cannot move, as on several servers.
  keepGlobalAccount: null
  # With an existingSecret, add the user `restorer`, as whom `restore` and `revert` can record what they do. Add its key first.
  restorer: false
  # Users that read only some namespaces' events, such as `shop: { namespaces: [shop] }` for the user `reader-shop`.
  teams: {}
  replicas: 1
  image: nats:2.15-alpine
  # Reload the server when its users' permissions or its certificate change, instead of restarting it. The image needs
  # sh and the usual tools, such as sha256sum. By default true if the image's name contains `alpine`. Only with it can the
  # server move its log to another account.
  reload: null
  tls:
    # Encrypt the connections to NATS and between its servers. Set `existingSecret` or `certManager.enabled` too.
    enabled: false
    # A Secret with tls.crt, tls.key and ca.crt. docs/install.md lists the names that the certificate needs.
    existingSecret: ""
  storage:
    # NATS may use 90% of the volume. By default, the event log is limited to half of that.
    # An upgrade cannot change these two. For more room, expand the claims, and set `jetstream.max_file_store` in bytes.
    size: 10Gi
    className: null
  # Extra keys for the `jetstream` block of the server's configuration, such as `sync_interval: always`.
  jetstream: {}
  resources:
    requests: { cpu: 50m, memory: 256Mi }
  # These mean the same as in `defaults`, which does not apply to NATS.
  annotations: {}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  securityContext: {}
  podSecurityContext: {}
  disruptionBudget: true

scaling:
  # How the functions run:
  #   fixed    as Deployments with a fixed number of replicas
  #   keda     as Deployments that KEDA scales from zero by the number of pending events
  #   knative  as Knative Services, to which the forwarder posts events
  mode: fixed
  # The most replicas of one function, with `keda` or `knative`.
  maxReplicas: 3
  keda:
    pollingInterval: 5
    cooldownPeriod: 120
    # For an external NATS server: the host:port of its monitoring endpoint, and the account that has the stream.
    monitoringEndpoint: ""
    account: $G
    # Where KEDA runs. The network policy lets that namespace reach NATS's monitoring port.
    namespace: keda
  knative:
    # The feature flags that you have enabled in Knative, such as kubernetes.podspec-nodeselector. The chart refuses
    # Pod settings that need any other.
    features: []

# Pod settings for every program except NATS.
defaults:
  replicas: 1
  resources:
    requests: { cpu: 10m, memory: 32Mi }
    limits: { memory: 256Mi }
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []
  # For the Deployment, or whatever else runs the program.
  annotations: {}
  podAnnotations: {}
  podLabels: {}
  # For a cloud's workload identity, such as `eks.amazonaws.com/role-arn`.
  serviceAccountAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # By default, replicas prefer different Nodes. An entry without a labelSelector selects the program's Pods.
  topologySpreadConstraints: []
  priorityClassName: ""
  # Laid over the chart's own, which meet the `restricted` Pod Security level as user 65532.
  securityContext: {}
  podSecurityContext: {}
  # With several replicas, a PodDisruptionBudget lets a drain take one at a time.
  disruptionBudget: true
  # Extra rules for the program's ClusterRole. archiver, consumer-proxy, export, forwarder and plugin-agent have none.
  rules: []

# Overrides of `defaults` for one program: init, bridge, archiver, plugin-agent, agent-authorizer, consumer-proxy,
# forwarder, runner, export, ui, or a function's name. `resources`, `securityContext` and `podSecurityContext` are merged
# with those in `defaults`, and null removes an entry. Any other key replaces the whole key.
# The hooks `passwords` and `admission-setup` take no variables, volumes or rules, and of the annotations only the Pod's.
programs:
  bridge:
    # One replica is active, and the other is a standby.
    replicas: 2
  consumer-proxy:
    # No program can start while all replicas are down.
    replicas: 2
  plugin-agent:
    tolerations: [{ operator: Exists }]
  agent-authorizer:
    # It needs none of `defaults.rules`.
    rules: []
  ui:
    resources:
      requests: { cpu: 10m, memory: 64Mi }
      limits: { memory: 256Mi }
    # Anyone may reach the page, so it does not get `defaults.rules`.
    rules: []

# The directory that contains the kubelet's plugins_registry. The plugin agent mounts that, and runs on every Linux Node if
# `config.functions` has plugin-registrar.
kubeletRoot: /var/lib/kubelet

# The admission webhook, which records who made each change (docs/who.md). It allows every request.
admission:
  enabled: false
  # The API server must be able to reach this port of the bridge's Pods.
  port: 8444

# The Service of the audit webhook, if `config.bridge.audit` is set. The API server cannot resolve a Service's name, so
# give it an address that stays.
audit:
  service:
    # ClusterIP, NodePort or LoadBalancer.
    type: ClusterIP
    clusterIP: ""
    nodePort: null
    annotations: {}

# Have cert-manager issue and renew the certificates of the admission webhook and of NATS.
certManager:
  enabled: false
  # Such as { kind: ClusterIssuer, name: internal }. It must provide ca.crt. By default the chart creates an authority.
  issuerRef: {}

# Each `…From` is a list of peers, as in a NetworkPolicy's `from`.
networkPolicy:
  # Close every port of the release's Pods, except as below.
  enabled: false
  # Who may connect to NATS, besides the release's own Pods.
  natsFrom: []
  # Who may read the metrics, and NATS's monitoring port. By default nobody.
  metricsFrom: []
  # Who may call the admission and audit webhooks. By default anyone, since the API server's address is not known here.
  webhooksFrom: []
  # Who may reach the page. By default anyone.
  uiFrom: []
  # Egress rules. If there are any, the Pods can reach only these, DNS and each other. Include the API server.
  egress: []

# The archiver runs if `config.archive.url` is set (docs/archives.md).
archiver:
  # For a `file://` URL: the name of an existing PersistentVolumeClaim, which is mounted at the URL's folder.
  claim: ""

# The page (docs/page.md). People sign in with a Kubernetes token, or with the provider in `config.ui.oidc`.
ui:
  enabled: false
  # An existing Secret with the client secret for `config.ui.oidc`. A public client needs none.
  clientSecret: { name: "", key: client-secret }
  # Set `host` to get an Ingress. `config.ui.url` is then https://<host> by default.
  ingress:
    host: ""
    className: ""
    annotations: {}
    # As in an Ingress, such as [{ hosts: [wakeline.example.com], secretName: wakeline-tls }].
    tls: []
  # Set both to get an HTTPRoute. `config.ui.url` is then https://<the first host name> by default.
  httpRoute:
    parentRefs: []
    hostnames: []

# A CronJob that exports the event log to archives (docs/archives.md).
export:
  enabled: false
  schedule: "17 3 * * *"
  # The name of an existing PersistentVolumeClaim. The chart does not create one, so that archives outlive the release.
  claim: ""
  # To sign the archives, name a Secret that has an Ed25519 key under `key.pem`.
  signingSecret: ""

monitoring:
  # `podMonitor` and `alerts` require the Prometheus Operator.
  podMonitor: false
  alerts: false
  # Create a dashboard, as a ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # Extra labels for these three objects.
  labels: {}

# More objects for the release, such as an ExternalSecret. An entry that is text is rendered as a Helm template first.
extraObjects: []
