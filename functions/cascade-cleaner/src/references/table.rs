//! Every field with which an object keeps another in use. A test compares this with the APIs' own schemas.

use std::sync::LazyLock;

use wakeline_sdk::{prelude::*, workloads};

use super::matching::{Field, Form, GATEWAY_GROUP, Kind, Referrer, is_core, is_custom};

const SECRET: Kind = ("", "Secret");
const CONFIG_MAP: Kind = ("", "ConfigMap");
const SERVICE: Kind = ("", "Service");
const ACCOUNT: Kind = ("", "ServiceAccount");
const ENDPOINTS: Kind = ("", "Endpoints");
const NODE: Kind = ("", "Node");
const VOLUME: Kind = ("", "PersistentVolume");
const STORAGE_CLASS: Kind = (STORAGE, "StorageClass");
const ATTRIBUTES_CLASS: Kind = (STORAGE, "VolumeAttributesClass");

const ADMISSION: &str = "admissionregistration.k8s.io";
const DEVICES: &str = "resource.k8s.io";
const EXPERIMENTAL_GATEWAY: &str = "gateway.networking.x-k8s.io";
const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io";
const NETWORKING: &str = "networking.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";
const STORAGE: &str = "storage.k8s.io";

/// The volume types with a `secretRef`, in a Pod and in a PersistentVolume.
const WITH_SECRET_REF: [&str; 7] = ["cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos"];

/// Workloads come first, so that an outcome names a workload rather than one of its Pods.
pub static REFERRERS: LazyLock<Vec<Referrer>> = LazyLock::new(|| {
    [pod_makers(), core(), storage(), api_extensions(), gateway_api(), add_ons(), proxy_routes()]
        .into_iter()
        .flatten()
        .collect()
});

fn field(path: &str, form: Form) -> Field {
    Field { path: path.to_owned(), crosses_namespaces: false, form }
}

fn name(path: &str, kind: Kind) -> Field {
    field(path, Form::Name(kind))
}

/// To a Service, to configuration, or to any part of the Gateway API or of an add-on.
fn typed(path: &str, default: &'static str) -> Field {
    let can_be = |kind: &GroupKind| {
        is_core(kind, &["Service", "Secret", "ConfigMap"]) || kind.group == GATEWAY_GROUP || is_custom(kind)
    };
    field(path, Form::Typed { default, can_be })
}

fn anywhere(field: Field) -> Field {
    Field { crosses_namespaces: true, ..field }
}

fn under(prefix: &str, fields: Vec<Field>) -> Vec<Field> {
    let prefixed = |path: &str| format!("{prefix}.{path}").trim_start_matches('.').to_owned();
    fields.into_iter().map(|field| Field { path: prefixed(&field.path), ..field }).collect()
}

fn referrer((group, kind): (&str, &str), fields: Vec<Field>) -> Referrer {
    Referrer { kind: GroupKind::new(group, kind), fields, templates: Vec::new() }
}

fn pod_maker(kind: (&str, &str), templates: &[&'static str], own: Vec<Field>) -> Referrer {
    let of_pods = templates.iter().flat_map(|template| under(template, under("spec", pod_spec())));
    Referrer { templates: templates.to_vec(), ..referrer(kind, of_pods.chain(own).collect()) }
}

fn pod_spec() -> Vec<Field> {
    let container = vec![
        name("env.valueFrom.configMapKeyRef.name", CONFIG_MAP),
        name("env.valueFrom.secretKeyRef.name", SECRET),
        name("envFrom.configMapRef.name", CONFIG_MAP),
        name("envFrom.secretRef.name", SECRET),
        credential_spec(),
    ];
    let volume = vec![
        name("azureFile.secretName", SECRET),
        name("configMap.name", CONFIG_MAP),
        name("csi.driver", (STORAGE, "CSIDriver")),
        name("csi.nodePublishSecretRef.name", SECRET),
        name("glusterfs.endpoints", ENDPOINTS),
        name("persistentVolumeClaim.claimName", ("", "PersistentVolumeClaim")),
        name("projected.sources.clusterTrustBundle.name", ("certificates.k8s.io", "ClusterTrustBundle")),
        name("projected.sources.configMap.name", CONFIG_MAP),
        name("projected.sources.secret.name", SECRET),
        name("secret.secretName", SECRET),
    ];
    let mut fields = vec![
        name("imagePullSecrets.name", SECRET),
        name("nodeName", NODE),
        name("priorityClassName", ("scheduling.k8s.io", "PriorityClass")),
        name("resourceClaims.resourceClaimName", (DEVICES, "ResourceClaim")),
        name("resourceClaims.resourceClaimTemplateName", (DEVICES, "ResourceClaimTemplate")),
        name("runtimeClassName", ("node.k8s.io", "RuntimeClass")),
        name("serviceAccount", ACCOUNT),
        name("serviceAccountName", ACCOUNT),
        name("subdomain", SERVICE),
        credential_spec(),
    ];
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        fields.extend(under(list, container.clone()));
    }
    fields.extend(under("volumes", [volume, secret_refs()].concat()));
    fields.extend(under("volumes.ephemeral.volumeClaimTemplate.spec", claim_template_spec()));
    fields
}

fn credential_spec() -> Field {
    name("securityContext.windowsOptions.gmsaCredentialSpecName", ("windows.k8s.io", "GMSACredentialSpec"))
}

fn secret_refs() -> Vec<Field> {
    WITH_SECRET_REF.map(|volume| name(&format!("{volume}.secretRef.name"), SECRET)).into()
}

fn claim_spec() -> Vec<Field> {
    let can_be = |kind: &GroupKind| is_core(kind, &["PersistentVolumeClaim"]) || is_custom(kind);
    vec![
        field("dataSource.name", Form::Typed { default: "", can_be }),
        anywhere(field("dataSourceRef.name", Form::Typed { default: "", can_be })),
        name("storageClassName", STORAGE_CLASS),
        name("volumeAttributesClassName", ATTRIBUTES_CLASS),
        name("volumeName", VOLUME),
    ]
}

/// A data source in another namespace counts once the claim is made. Otherwise all Pods would have to be read.
fn claim_template_spec() -> Vec<Field> {
    claim_spec().into_iter().map(|field| Field { crosses_namespaces: false, ..field }).collect()
}

fn volume_spec() -> Vec<Field> {
    let csi = ["controllerExpand", "controllerPublish", "nodeExpand", "nodePublish", "nodeStage"];
    let mut fields = vec![
        name("azureFile.secretName", SECRET),
        name("csi.driver", (STORAGE, "CSIDriver")),
        name("glusterfs.endpoints", ENDPOINTS),
        name("storageClassName", STORAGE_CLASS),
        name("volumeAttributesClassName", ATTRIBUTES_CLASS),
    ];
    fields.extend(csi.map(|step| name(&format!("csi.{step}SecretRef.name"), SECRET)));
    [fields, secret_refs()].concat()
}

fn pod_makers() -> Vec<Referrer> {
    let stateful = || {
        let own = vec![
            name("spec.serviceName", SERVICE),
            field("spec.volumeClaimTemplates.metadata.name", Form::ClaimTemplate),
        ];
        [own, under("spec.volumeClaimTemplates.spec", claim_template_spec())].concat()
    };
    let built_in = workloads::kinds().map(|kind| {
        let template = if kind.kind == "CronJob" { "spec.jobTemplate.spec.template" } else { "spec.template" };
        let own = if kind.kind == "StatefulSet" { stateful() } else { Vec::new() };
        pod_maker((&kind.group, &kind.kind), &[template], own)
    });
    let strategies =
        ["canary.canaryService", "canary.stableService", "blueGreen.activeService", "blueGreen.previewService"];
    let rollout = strategies.map(|path| name(&format!("spec.strategy.{path}"), SERVICE));
    let usual = ["spec.template"];
    let leader_and_workers = ["spec.leaderWorkerTemplate.leaderTemplate", "spec.leaderWorkerTemplate.workerTemplate"];
    let others = [
        pod_maker(("", "Pod"), &[""], Vec::new()),
        pod_maker(("", "PodTemplate"), &["template"], Vec::new()),
        pod_maker(("argoproj.io", "Rollout"), &usual, rollout.into()),
        pod_maker(("apps.kruise.io", "CloneSet"), &usual, Vec::new()),
        pod_maker(("apps.kruise.io", "DaemonSet"), &usual, Vec::new()),
        pod_maker(("apps.kruise.io", "StatefulSet"), &usual, stateful()),
        pod_maker(("apps.openshift.io", "DeploymentConfig"), &usual, Vec::new()),
        pod_maker(("serving.knative.dev", "Service"), &usual, Vec::new()),
        pod_maker(("keda.sh", "ScaledJob"), &["spec.jobTargetRef.template"], Vec::new()),
        pod_maker(("jobset.x-k8s.io", "JobSet"), &["spec.replicatedJobs.template.spec.template"], Vec::new()),
        pod_maker(("leaderworkerset.x-k8s.io", "LeaderWorkerSet"), &leader_and_workers, Vec::new()),
    ];
    built_in.chain(others).collect()
}

fn core() -> Vec<Referrer> {
    let backend = || vec![name("service.name", SERVICE), typed("resource.name", "")];
    let backends = ["spec.defaultBackend", "spec.rules.http.paths.backend"].map(|path| under(path, backend()));
    let ingress = vec![
        name("spec.ingressClassName", (NETWORKING, "IngressClass")),
        name("spec.tls.secretName", SECRET),
        anywhere(field("metadata.annotations", Form::IngressAnnotations)),
    ];
    let service = vec![
        anywhere(field("spec.externalName", Form::Host)),
        name("metadata.name", ENDPOINTS),
        field("metadata.name", Form::SliceLabel),
    ];
    let can_be = |kind: &GroupKind| !["autoscaling", "policy"].contains(&kind.group.as_str());
    let metric = field("spec.metrics.object.describedObject.name", Form::Typed { default: "", can_be });
    let binding = || {
        let role = Form::Typed { default: "", can_be: |kind| kind.group == RBAC };
        let account = Form::Typed { default: "", can_be: |kind| is_core(kind, &["ServiceAccount"]) };
        vec![field("roleRef.name", role), anywhere(field("subjects.name", account))]
    };
    let devices = || {
        let class = |way: &str| name(&format!("devices.requests.{way}.deviceClassName"), (DEVICES, "DeviceClass"));
        vec![class("exactly"), class("firstAvailable")]
    };
    let flows = vec![
        name("spec.priorityLevelConfiguration.name", (FLOW_CONTROL, "PriorityLevelConfiguration")),
        name("spec.rules.subjects.serviceAccount.name", ACCOUNT),
    ];
    vec![
        referrer((NETWORKING, "Ingress"), [backends.concat(), ingress].concat()),
        referrer((NETWORKING, "IngressClass"), vec![typed("spec.parameters.name", "")]),
        referrer(SERVICE, service),
        referrer(("discovery.k8s.io", "EndpointSlice"), vec![field("metadata.labels", Form::AddedEndpoints)]),
        referrer(ACCOUNT, vec![name("secrets.name", SECRET), name("imagePullSecrets.name", SECRET)]),
        referrer(("autoscaling", "HorizontalPodAutoscaler"), vec![metric]),
        referrer((RBAC, "RoleBinding"), binding()),
        referrer((RBAC, "ClusterRoleBinding"), binding()),
        referrer((DEVICES, "ResourceClaim"), under("spec", devices())),
        referrer((DEVICES, "ResourceClaimTemplate"), under("spec.spec", devices())),
        referrer((FLOW_CONTROL, "FlowSchema"), flows),
    ]
}

fn storage() -> Vec<Referrer> {
    let parameters = || field("parameters", Form::SecretParameters);
    let for_deletion = vec![field("metadata.annotations", Form::SecretParameters)];
    let attached = vec![name("spec.nodeName", NODE), name("spec.source.persistentVolumeName", VOLUME)];
    let inline = under("spec.source.inlineVolumeSpec", volume_spec());
    vec![
        referrer(("", "PersistentVolumeClaim"), under("spec", claim_spec())),
        referrer(VOLUME, [under("spec", volume_spec()), for_deletion].concat()),
        referrer(STORAGE_CLASS, vec![parameters(), name("provisioner", (STORAGE, "CSIDriver"))]),
        referrer((STORAGE, "VolumeAttachment"), [attached, inline].concat()),
        referrer(("snapshot.storage.k8s.io", "VolumeSnapshotClass"), vec![parameters()]),
    ]
}

fn api_extensions() -> Vec<Referrer> {
    let client = || vec![name("clientConfig.service.name", SERVICE), field("clientConfig.url", Form::Host)];
    let binding = |policy| {
        vec![name("spec.policyName", (ADMISSION, policy)), field("spec.paramRef.name", Form::AdmissionParameters)]
    };
    vec![
        referrer((ADMISSION, "MutatingWebhookConfiguration"), under("webhooks", client())),
        referrer((ADMISSION, "ValidatingWebhookConfiguration"), under("webhooks", client())),
        referrer((ADMISSION, "MutatingAdmissionPolicyBinding"), binding("MutatingAdmissionPolicy")),
        referrer((ADMISSION, "ValidatingAdmissionPolicyBinding"), binding("ValidatingAdmissionPolicy")),
        referrer(("apiregistration.k8s.io", "APIService"), vec![name("spec.service.name", SERVICE)]),
        referrer(("apiextensions.k8s.io", "CustomResourceDefinition"), under("spec.conversion.webhook", client())),
    ]
}

fn gateway_api() -> Vec<Referrer> {
    let route = vec![
        anywhere(typed("spec.parentRefs.name", "Gateway")),
        anywhere(typed("spec.rules.backendRefs.name", "Service")),
    ];
    let filtered = |filters: Vec<Field>| {
        [route.clone(), under("spec.rules.filters", filters.clone()), under("spec.rules.backendRefs.filters", filters)]
            .concat()
    };
    let filters = vec![typed("extensionRef.name", ""), anywhere(typed("requestMirror.backendRef.name", "Service"))];
    let authorisation = vec![anywhere(typed("externalAuth.backendRef.name", "Service"))];
    let certificates = || anywhere(typed("spec.listeners.tls.certificateRefs.name", "Secret"));
    let gateway = vec![
        name("spec.gatewayClassName", (GATEWAY_GROUP, "GatewayClass")),
        typed("spec.infrastructure.parametersRef.name", ""),
        certificates(),
        anywhere(typed("spec.tls.backend.clientCertificateRef.name", "Secret")),
        anywhere(typed("spec.tls.frontend.default.validation.caCertificateRefs.name", "")),
        anywhere(typed("spec.tls.frontend.perPort.tls.validation.caCertificateRefs.name", "")),
    ];
    let listeners = vec![anywhere(typed("spec.parentRef.name", "Gateway")), certificates()];
    let targets = || typed("spec.targetRefs.name", "");
    let authorities = typed("spec.validation.caCertificateRefs.name", "");
    let parameters = || vec![typed("spec.parametersRef.name", "")];
    let backend = vec![
        anywhere(field("spec.externalHostname.hostname", Form::Host)),
        anywhere(typed("spec.tls.clientCertificateRef.name", "Secret")),
        typed("spec.tls.validation.caCertificateRefs.name", ""),
    ];
    vec![
        referrer((GATEWAY_GROUP, "HTTPRoute"), filtered([filters.clone(), authorisation].concat())),
        referrer((GATEWAY_GROUP, "GRPCRoute"), filtered(filters)),
        referrer((GATEWAY_GROUP, "TCPRoute"), route.clone()),
        referrer((GATEWAY_GROUP, "TLSRoute"), route.clone()),
        referrer((GATEWAY_GROUP, "UDPRoute"), route.clone()),
        referrer((GATEWAY_GROUP, "Gateway"), gateway),
        referrer((GATEWAY_GROUP, "GatewayClass"), parameters()),
        referrer((GATEWAY_GROUP, "ListenerSet"), listeners.clone()),
        referrer((GATEWAY_GROUP, "BackendTLSPolicy"), vec![targets(), authorities]),
        referrer((GATEWAY_GROUP, "BackendLBPolicy"), vec![targets()]),
        referrer((EXPERIMENTAL_GATEWAY, "XBackend"), backend),
        referrer((EXPERIMENTAL_GATEWAY, "XBackendTrafficPolicy"), vec![targets()]),
        referrer((EXPERIMENTAL_GATEWAY, "XListenerSet"), listeners),
        referrer((EXPERIMENTAL_GATEWAY, "XMesh"), parameters()),
    ]
}

/// What offers a Service to other clusters, or to a cloud's load balancer.
fn add_ons() -> Vec<Referrer> {
    let exporting =
        ["multicluster.x-k8s.io", "net.gke.io", "networking.fleet.azure.com", "application-networking.k8s.aws"];
    let exports = exporting.map(|group| referrer((group, "ServiceExport"), vec![name("metadata.name", SERVICE)]));
    let target_groups = ["elbv2.k8s.aws", "eks.amazonaws.com"]
        .map(|group| referrer((group, "TargetGroupBinding"), vec![name("spec.serviceRef.name", SERVICE)]));
    let of_linkerd =
        vec![anywhere(typed("spec.parentRefs.name", "")), anywhere(typed("spec.rules.backendRefs.name", "Service"))];
    exports.into_iter().chain(target_groups).chain([referrer(("policy.linkerd.io", "HTTPRoute"), of_linkerd)]).collect()
}

/// The routes of the common proxies and meshes that have kinds of their own.
fn proxy_routes() -> Vec<Referrer> {
    let host = |path| anywhere(field(path, Form::HostOrName));
    let service = |path| name(path, SERVICE);
    let qualified = |path, kind| anywhere(field(path, Form::QualifiedName(kind)));
    let istio = ["http.route.destination.host", "http.mirror.host", "http.mirrors.destination.host"]
        .into_iter()
        .chain(["tcp.route.destination.host", "tls.route.destination.host"]);
    let traefik = vec![anywhere(service("routes.services.name")), name("tls.secretName", SECRET)];
    let balanced =
        ["weighted.services.name", "highestRandomWeight.services.name", "mirroring.name", "mirroring.mirrors.name"];
    let contour = ["routes.services.name", "tcpproxy.services.name"].map(service);
    let nginx = vec![qualified("upstreams.service", SERVICE), service("upstreams.backup"), name("tls.secret", SECRET)];
    let kinds = [
        (("networking.istio.io", "VirtualService"), istio.map(host).collect()),
        (("traefik.io", "IngressRoute"), traefik.clone()),
        (("traefik.io", "IngressRouteTCP"), traefik.clone()),
        (("traefik.io", "IngressRouteUDP"), traefik),
        (("traefik.io", "TraefikService"), balanced.map(service).map(anywhere).into()),
        (
            ("projectcontour.io", "HTTPProxy"),
            [&contour[..], &[qualified("virtualhost.tls.secretName", SECRET)]].concat(),
        ),
        (("route.openshift.io", "Route"), ["to.name", "alternateBackends.name"].map(service).into()),
        (("k8s.nginx.org", "VirtualServer"), nginx.clone()),
        (("k8s.nginx.org", "VirtualServerRoute"), nginx.clone()),
        (("k8s.nginx.org", "TransportServer"), nginx),
        (("getambassador.io", "Mapping"), vec![host("service")]),
    ];
    kinds.into_iter().map(|(kind, fields)| referrer(kind, under("spec", fields))).collect()
}
