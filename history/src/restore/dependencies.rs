//! The other objects that an object names, and cannot work without.

use std::collections::BTreeSet;

use serde_json::Value;
use wakeline_runtime::fields::values_at;
use wakeline_schemas::{GroupKind, Object, ObjectRef};

const RBAC: &str = "rbac.authorization.k8s.io";
const GATEWAY: &str = "gateway.networking.k8s.io";
/// Kubernetes makes these in each namespace.
const AUTOMATIC: [(&str, &str); 2] = [("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependency {
    /// It has the namespace of the object that names it, even if its kind has none.
    pub object: ObjectRef,
    /// The key that is used, for a ConfigMap or a Secret.
    pub key: Option<String>,
    /// False where an app may well run without it.
    pub is_required: bool,
}

pub(crate) fn is_automatic(object: &ObjectRef) -> bool {
    object.group.is_empty() && AUTOMATIC.contains(&(&object.kind, &object.name))
}

/// The `metadata` and `spec` of a workload's Pods, or of a Pod.
pub fn pod_template(object: &Object) -> Option<&Value> {
    let templates = ["", "/spec/template", "/spec/jobTemplate/spec/template"].map(|pointer| object.pointer(pointer));
    templates.into_iter().flatten().find(|template| template["spec"]["containers"].is_array())
}

pub fn dependencies(object: &Object) -> BTreeSet<Dependency> {
    let mut found = Found { namespace: object.namespace(), all: BTreeSet::new() };
    if let Some(template) = pod_template(object) {
        found.of_pod(&template["spec"]);
    }
    let spec = &object["spec"];
    match (object.group_kind().group.as_str(), object.kind()) {
        ("", "PersistentVolumeClaim") if object.text("/spec/volumeName").is_some() => {
            found.add("", "PersistentVolume", spec, "volumeName", true);
        }
        ("", "PersistentVolumeClaim") => found.add("storage.k8s.io", "StorageClass", spec, "storageClassName", true),
        ("", "ServiceAccount") => found.add("", "Secret", object, "imagePullSecrets.name", true),
        ("", "Secret") => {
            let account = &object["metadata"]["annotations"]["kubernetes.io/service-account.name"];
            found.add("", "ServiceAccount", account, "", true);
        }
        ("apps", "StatefulSet") => {
            found.add("", "Service", spec, "serviceName", false);
            // Volumes that are made by hand may name a class that is no object.
            found.add("storage.k8s.io", "StorageClass", spec, "volumeClaimTemplates.spec.storageClassName", false);
        }
        ("autoscaling", "HorizontalPodAutoscaler") => {
            let text = |key: &str| spec["scaleTargetRef"][key].as_str().unwrap_or_default();
            let target = GroupKind::of(text("apiVersion"), text("kind"));
            found.add(&target.group, &target.kind, spec, "scaleTargetRef.name", !text("apiVersion").is_empty());
        }
        ("networking.k8s.io", "Ingress") => {
            let backends = ["defaultBackend.service", "rules.http.paths.backend.service"];
            let services = backends.into_iter().flat_map(|path| values_at(spec, path));
            // AWS's controller takes such a backend for the name of an annotation.
            for service in services.filter(|service| service["port"]["name"] != "use-annotation") {
                found.add("", "Service", service, "name", true);
            }
            let issuers = ["cert-manager.io/issuer", "cert-manager.io/cluster-issuer", "kubernetes.io/tls-acme"];
            let is_issued = issuers.iter().any(|key| object.annotation(key).is_some());
            found.add("", "Secret", spec, "tls.secretName", !is_issued);
            found.add("networking.k8s.io", "IngressClass", spec, "ingressClassName", false);
        }
        (GATEWAY, "Gateway") => {
            found.add(GATEWAY, "GatewayClass", spec, "gatewayClassName", true);
            found.typed("", "Secret", spec, "listeners.tls.certificateRefs");
        }
        (GATEWAY, _) => {
            found.typed(GATEWAY, "Gateway", spec, "parentRefs");
            found.typed("", "Service", spec, "rules.backendRefs");
        }
        (RBAC, "RoleBinding" | "ClusterRoleBinding") => {
            found.typed(RBAC, "Role", object, "roleRef");
            let accounts =
                values_at(object, "subjects").into_iter().filter(|subject| subject["kind"] == "ServiceAccount");
            accounts.for_each(|account| found.typed("", "ServiceAccount", account, ""));
        }
        _ => {}
    }
    found.all
}

struct Found<'a> {
    namespace: Option<&'a str>,
    all: BTreeSet<Dependency>,
}

impl Found<'_> {
    fn push(&mut self, object: ObjectRef, key: Option<&str>, is_required: bool) {
        if !object.name.is_empty() && !is_automatic(&object) {
            self.all.insert(Dependency { object, key: key.map(str::to_owned), is_required });
        }
    }

    fn add(&mut self, group: &str, kind: &str, value: &Value, path: &str, is_required: bool) {
        for name in values_at(value, path).into_iter().filter_map(Value::as_str) {
            self.push(GroupKind::new(group, kind).named(self.namespace, name), None, is_required);
        }
    }

    /// References that may give a group, a kind and a namespace of their own.
    fn typed(&mut self, group: &str, kind: &str, value: &Value, path: &str) {
        for reference in values_at(value, path) {
            let text = |key: &str| reference[key].as_str();
            let kind = GroupKind::new(text("group").unwrap_or(group), text("kind").unwrap_or(kind));
            self.push(kind.named(text("namespace").or(self.namespace), text("name").unwrap_or_default()), None, true);
        }
    }

    /// References to a ConfigMap or a Secret, which may be optional and may name keys.
    fn with_keys(&mut self, kind: &str, value: &Value, path: &str) {
        for reference in values_at(value, path) {
            let name = reference["name"].as_str().or(reference["secretName"].as_str()).unwrap_or_default();
            let object = GroupKind::new("", kind).named(self.namespace, name);
            let is_required = reference["optional"] != true;
            self.push(object.clone(), None, is_required);
            for key in [values_at(reference, "key"), values_at(reference, "items.key")].concat() {
                self.push(object.clone(), key.as_str(), is_required);
            }
        }
    }

    fn of_pod(&mut self, spec: &Value) {
        let account = spec.get("serviceAccountName").unwrap_or(&spec["serviceAccount"]);
        self.add("", "ServiceAccount", account, "", true);
        self.add("scheduling.k8s.io", "PriorityClass", spec, "priorityClassName", true);
        self.add("node.k8s.io", "RuntimeClass", spec, "runtimeClassName", true);
        self.add("", "Node", spec, "nodeName", true);
        self.add("", "Secret", spec, "imagePullSecrets.name", true);
        self.add("resource.k8s.io", "ResourceClaim", spec, "resourceClaims.resourceClaimName", true);
        self.add("resource.k8s.io", "ResourceClaimTemplate", spec, "resourceClaims.resourceClaimTemplateName", true);
        for container in [values_at(spec, "containers"), values_at(spec, "initContainers")].concat() {
            self.with_keys("ConfigMap", container, "env.valueFrom.configMapKeyRef");
            self.with_keys("ConfigMap", container, "envFrom.configMapRef");
            self.with_keys("Secret", container, "env.valueFrom.secretKeyRef");
            self.with_keys("Secret", container, "envFrom.secretRef");
        }
        values_at(spec, "volumes").into_iter().for_each(|volume| self.of_volume(volume));
    }

    fn of_volume(&mut self, volume: &Value) {
        self.add("", "PersistentVolumeClaim", volume, "persistentVolumeClaim.claimName", true);
        let storage_class = "ephemeral.volumeClaimTemplate.spec.storageClassName";
        self.add("storage.k8s.io", "StorageClass", volume, storage_class, true);
        let provider_class = "csi.volumeAttributes.secretProviderClass";
        self.add("secrets-store.csi.x-k8s.io", "SecretProviderClass", volume, provider_class, true);
        for path in ["configMap", "projected.sources.configMap"] {
            self.with_keys("ConfigMap", volume, path);
        }
        for path in ["secret", "projected.sources.secret", "csi.nodePublishSecretRef", "azureFile"] {
            self.with_keys("Secret", volume, path);
        }
        // cephfs, iscsi, rbd and the other built-in drivers.
        for source in volume.as_object().into_iter().flat_map(|fields| fields.values()) {
            self.with_keys("Secret", source, "secretRef");
        }
    }
}
