# Generated from each function's rights() and triggers(). To update it:
#   UPDATE_GENERATED=1 cargo test --workspace checked_in
#
# functions.<function>.<program> lists what that program needs while the function is on. An entry may have a condition:
#   ifSet: KEY            The function's setting KEY is true, or is a list or table that is not empty.
#   ifAnyItemHas: FIELD   With ifSet: also, an item of that list has this field.
#   ifAbsent: KEY         The setting is left out, so that its default applies.
# runner.<program> lists the same for [functions.runner].
# $items stands for the items or keys of the setting in ifSet, and $watched for the resources in bridge.watch, each
# in the namespaces of its rule.
defaultWatch:
- nodes
- namespaces
- pods
- services
- deployments.apps
- statefulsets.apps
- daemonsets.apps
- replicasets.apps
- jobs.batch
- cronjobs.batch
- persistentvolumeclaims
- ingresses.networking.k8s.io
- networkpolicies.networking.k8s.io
- horizontalpodautoscalers.autoscaling
- poddisruptionbudgets.policy
- serviceaccounts
- roles.rbac.authorization.k8s.io
- rolebindings.rbac.authorization.k8s.io
- clusterroles.rbac.authorization.k8s.io
- clusterrolebindings.rbac.authorization.k8s.io
- httproutes.gateway.networking.k8s.io
- grpcroutes.gateway.networking.k8s.io
- events
- configmaps
functions:
  cascade-cleaner:
    bridge:
    - resources:
      - cronjobs.batch
      - daemonsets.apps
      - deployments.apps
      - horizontalpodautoscalers.autoscaling
      - httproutes.gateway.networking.k8s.io
      - ingresses.networking.k8s.io
      - jobs.batch
      - poddisruptionbudgets.policy
      - replicasets.apps
      - replicationcontrollers
      - services
      - statefulsets.apps
      verbs:
      - list
      - watch
    - ifAbsent: dependents
      resources:
      - configmaps
      verbs:
      - list
      - watch
    - ifSet: dependents
      resources:
      - $items
      verbs:
      - list
      - watch
    - ifSet: namespace_selector
      resources:
      - namespaces
      verbs:
      - list
      - watch
    - ifSet: orphaned_pods
      resources:
      - pods
      verbs:
      - list
      - watch
    - ifSet: owners
      resources:
      - $items
      verbs:
      - list
      - watch
    cascade-cleaner:
    - resources:
      - events
      verbs:
      - create
    - resources:
      - horizontalpodautoscalers.autoscaling
      - httproutes.gateway.networking.k8s.io
      - ingresses.networking.k8s.io
      - poddisruptionbudgets.policy
      - services
      verbs:
      - delete
      - get
      - list
    - resources:
      - namespaces
      verbs:
      - get
    - resources:
      - cronjobs.batch
      - daemonsets.apps
      - deployments.apps
      - jobs.batch
      - pods
      - replicasets.apps
      - replicationcontrollers
      - statefulsets.apps
      verbs:
      - get
      - list
    - resources:
      - apiservices.apiregistration.k8s.io
      - backendlbpolicies.gateway.networking.k8s.io
      - backendtlspolicies.gateway.networking.k8s.io
      - clonesets.apps.kruise.io
      - clusterrolebindings.rbac.authorization.k8s.io
      - customresourcedefinitions.apiextensions.k8s.io
      - daemonsets.apps.kruise.io
      - deploymentconfigs.apps.openshift.io
      - endpointslices.discovery.k8s.io
      - flowschemas.flowcontrol.apiserver.k8s.io
      - gatewayclasses.gateway.networking.k8s.io
      - gateways.gateway.networking.k8s.io
      - grpcroutes.gateway.networking.k8s.io
      - httpproxies.projectcontour.io
      - httproutes.policy.linkerd.io
      - ingressclasses.networking.k8s.io
      - ingressroutes.traefik.io
      - ingressroutetcps.traefik.io
      - ingressrouteudps.traefik.io
      - jobsets.jobset.x-k8s.io
      - leaderworkersets.leaderworkerset.x-k8s.io
      - listenersets.gateway.networking.k8s.io
      - mappings.getambassador.io
      - mutatingadmissionpolicies.admissionregistration.k8s.io
      - mutatingadmissionpolicybindings.admissionregistration.k8s.io
      - mutatingwebhookconfigurations.admissionregistration.k8s.io
      - persistentvolumeclaims
      - persistentvolumes
      - podtemplates
      - resourceclaims.resource.k8s.io
      - resourceclaimtemplates.resource.k8s.io
      - rolebindings.rbac.authorization.k8s.io
      - rollouts.argoproj.io
      - routes.route.openshift.io
      - scaledjobs.keda.sh
      - serviceaccounts
      - serviceexports.application-networking.k8s.aws
      - serviceexports.multicluster.x-k8s.io
      - serviceexports.net.gke.io
      - serviceexports.networking.fleet.azure.com
      - services.serving.knative.dev
      - statefulsets.apps.kruise.io
      - storageclasses.storage.k8s.io
      - targetgroupbindings.eks.amazonaws.com
      - targetgroupbindings.elbv2.k8s.aws
      - tcproutes.gateway.networking.k8s.io
      - tlsroutes.gateway.networking.k8s.io
      - traefikservices.traefik.io
      - transportservers.k8s.nginx.org
      - udproutes.gateway.networking.k8s.io
      - validatingadmissionpolicies.admissionregistration.k8s.io
      - validatingadmissionpolicybindings.admissionregistration.k8s.io
      - validatingwebhookconfigurations.admissionregistration.k8s.io
      - virtualserverroutes.k8s.nginx.org
      - virtualservers.k8s.nginx.org
      - virtualservices.networking.istio.io
      - volumeattachments.storage.k8s.io
      - volumesnapshotclasses.snapshot.storage.k8s.io
      - xbackends.gateway.networking.x-k8s.io
      - xbackendtrafficpolicies.gateway.networking.x-k8s.io
      - xlistenersets.gateway.networking.x-k8s.io
      - xmeshes.gateway.networking.x-k8s.io
      verbs:
      - list
    - ifAbsent: dependents
      resources:
      - configmaps
      verbs:
      - delete
      - get
    - ifSet: dependents
      resources:
      - $items
      verbs:
      - delete
      - get
    - ifSet: orphaned_pods
      resources:
      - pods
      verbs:
      - delete
    - ifAbsent: owners
      resources:
      - $watched
      verbs:
      - get
    - ifSet: owners
      resources:
      - $items
      verbs:
      - get
  node-labeller:
    bridge:
    - resources:
      - nodes
      verbs:
      - list
      - watch
    - ifAbsent: interruptible
      resources:
      - "*.infrastructure.cluster.x-k8s.io"
      - clusters.cluster.x-k8s.io
      - machinepools.cluster.x-k8s.io
      - machines.cluster.x-k8s.io
      verbs:
      - list
      - watch
    - ifSet: interruptible
      resources:
      - "*.infrastructure.cluster.x-k8s.io"
      - clusters.cluster.x-k8s.io
      - machinepools.cluster.x-k8s.io
      - machines.cluster.x-k8s.io
      verbs:
      - list
      - watch
    node-labeller:
    - resources:
      - events
      verbs:
      - create
    - resources:
      - nodes
      verbs:
      - get
      - patch
    - ifSet: workload_clusters
      resources:
      - secrets
      verbs:
      - get
  openstack-workers:
    bridge:
    - resources:
      - nodes
      - workerpools.wakeline.io
      verbs:
      - list
      - watch
    openstack-workers:
    - resources:
      - events
      verbs:
      - create
    - resources:
      - nodes
      verbs:
      - delete
      - get
      - list
      - patch
    - resources:
      - pods
      verbs:
      - get
      - list
    - resources:
      - workerpools.wakeline.io
      verbs:
      - get
      - patch
    - resources:
      - poddisruptionbudgets.policy
      verbs:
      - list
    - name: cluster-info
      namespace: kube-public
      resources:
      - configmaps
      verbs:
      - get
    - namespace: kube-system
      resources:
      - secrets
      verbs:
      - create
      - delete
      - get
      - list
    - resources:
      - pods
      subresource: eviction
      verbs:
      - create
    - resources:
      - workerpools.wakeline.io
      subresource: status
      verbs:
      - patch
  plugin-registrar:
    bridge:
    - resources:
      - csinodes.storage.k8s.io
      - nodes
      - pluginregistrations.wakeline.io
      - resourceslices.resource.k8s.io
      verbs:
      - list
      - watch
    plugin-registrar:
    - resources:
      - events
      verbs:
      - create
    - resources:
      - pluginregistrations.wakeline.io
      verbs:
      - create
      - delete
      - get
    - resources:
      - nodes
      verbs:
      - get
    - resources:
      - pluginregistrations.wakeline.io
      subresource: status
      verbs:
      - patch
    - ifSet: gates
      resources:
      - nodes
      verbs:
      - patch
  toleration-patcher:
    bridge:
    - resources:
      - cronjobs.batch
      - daemonsets.apps
      - deployments.apps
      - jobs.batch
      - mattermosts.installation.mattermost.com
      - replicasets.apps
      - replicationcontrollers
      - statefulsets.apps
      verbs:
      - list
      - watch
    - ifSet: paths
      resources:
      - $items
      verbs:
      - list
      - watch
    - ifAnyItemHas: namespace_selector
      ifSet: rules
      resources:
      - namespaces
      verbs:
      - list
      - watch
    - ifSet: rules
      resources:
      - pods
      verbs:
      - list
      - watch
    toleration-patcher:
    - resources:
      - events
      verbs:
      - create
    - resources:
      - cronjobs.batch
      - daemonsets.apps
      - deployments.apps
      - jobs.batch
      - mattermosts.installation.mattermost.com
      - pods
      - replicasets.apps
      - replicationcontrollers
      - statefulsets.apps
      verbs:
      - get
      - patch
    - ifSet: paths
      resources:
      - $items
      verbs:
      - get
      - patch
presets:
  audit:
  - "*.rbac.authorization.k8s.io"
  - serviceaccounts
  - networkpolicies.networking.k8s.io
  - "*.admissionregistration.k8s.io"
  - namespaces
  - resourcequotas
  - limitranges
  - secrets
runner:
  bridge:
  - resources:
    - clusterfunctions.wakeline.io
    - functions.wakeline.io
    verbs:
    - list
    - watch
  runner:
  - resources:
    - clusterfunctions.wakeline.io
    - functions.wakeline.io
    verbs:
    - get
    - list
  - name: kube-system
    resources:
    - namespaces
    verbs:
    - get
  - resources:
    - clusterfunctions.wakeline.io
    - functions.wakeline.io
    subresource: status
    verbs:
    - patch
