//! Compares the cleaner's table of references with the schemas of a real API server, and of the Gateway API.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wakeline_cascade_cleaner::references::REFERRERS;
use wakeline_lab::{ControlPlane, chart::Rendered};
use wakeline_sdk::{schemas::GroupKind, settings::read_yaml};

/// Fields that look like references and keep nothing in use, by how `<Kind>.<path>` ends.
const NO_USE: &[(&str, &str)] = &[
    (
        "a name within the same object, or within the one that a field beside it names",
        "containers.name initContainers.name ephemeralContainers.name targetContainerName containerName \
         containerResource.container env.name envFrom.prefix ports.name port.name volumes.name volumeMounts.name \
         volumeDevices.name fileKeyRef.volumeName items.path claims.name resourceClaims.name schedulingGates.name \
         requests.name firstAvailable.name config.requests constraints.requests devices.name pool.name \
         sharedCounters.name counterSet webhooks.name matchConditions.name variables.name auditAnnotations.key \
         versions.name additionalPrinterColumns.name names.plural names.singular names.shortNames listeners.name \
         rules.name sectionName sessionName cel.expression",
    ),
    (
        "a name of something that is no object of the cluster",
        "hostname hostnames rules.host httpHeaders.name headers.name add.name set.name queryParams.name grpc.service \
         method.service options.name os.name sysctls.name localhostProfile runAsUserName resizePolicy.resourceName \
         extendedResourceName metrics.resource.name containerResource.name metric.name image.reference datasetName \
         diskName pdName shareName initiatorName storagePolicyName secretFile protectionDomain scaleIO.system \
         scaleIO.volumeName storageos.volumeName forZones.name endpoints.zone group.name user.name username \
         sessionPersistence.cookie.name sessionPersistence.header.name",
    ),
    (
        "a name of a program",
        "schedulerName signerName controllerName spec.controller loadBalancerClass attacher flexVolume.driver \
         VolumeAttributesClass.driverName drivers.name reportingComponent reportingController",
    ),
    ("a permission or a rule, which holds whether or not the object exists", "resourceNames rules.apiGroups to.name"),
    (
        "a record that Kubernetes keeps about the object",
        "involvedObject.name regarding.name related.name targetRef.name claimRef.name addresses.nodeName \
         notReadyAddresses.nodeName endpoints.nodeName forNodes.name ResourceSlice.spec.nodeName devices.nodeName \
         IPAddress.spec.parentRef.name CSIStorageCapacity.storageClassName",
    ),
    ("an autoscaler serves its target, and goes after it", "scaleTargetRef.name"),
    ("no kubelet reads it any more", "configSource.configMap.name"),
];

/// The text fields of one kind.
#[derive(Default)]
struct Fields {
    all: BTreeSet<String>,
    /// Those whose name or description suggests a reference.
    suspects: BTreeSet<String>,
    /// Those called `name` that have a `namespace` beside them.
    with_namespace: BTreeSet<String>,
}

impl Fields {
    fn of(schema: &Value, definitions: &Value) -> Self {
        let mut fields = Self::default();
        fields.walk(schema, definitions, "", "");
        fields
    }

    fn walk(&mut self, schema: &Value, definitions: &Value, path: &str, description: &str) {
        let description =
            if description.is_empty() { schema["description"].as_str().unwrap_or_default() } else { description };
        let referred = schema["$ref"].as_str().map(|name| &definitions[name.rsplit('/').next().unwrap()]);
        if let Some(inner) = referred.or(schema.pointer("/allOf/0")).or(schema.get("items")) {
            return self.walk(inner, definitions, path, description);
        }
        let Some(properties) = schema["properties"].as_object() else {
            self.all.insert(path.to_owned());
            if schema["type"] == "string" && schema["enum"].is_null() && is_suspect(path, description) {
                self.suspects.insert(path.to_owned());
            }
            return;
        };
        let below = |key: &str| format!("{path}.{key}").trim_start_matches('.').to_owned();
        self.with_namespace.extend(properties.contains_key("namespace").then(|| below("name")));
        for (key, inner) in
            properties.iter().filter(|(key, _)| !["metadata", "status", "openAPIV3Schema"].contains(&key.as_str()))
        {
            self.walk(inner, definitions, &below(key), "");
        }
    }
}

fn is_suspect(path: &str, description: &str) -> bool {
    let key = path.rsplit('.').next().unwrap().to_lowercase();
    let description = description.to_lowercase();
    let qualifiers = ["kind", "group", "apigroup", "apiversion", "uid", "resourceversion", "fieldpath"];
    let is_named_so = ["name", "names", "ref", "class", "account", "service"].iter().any(|end| key.ends_with(end));
    !(qualifiers.contains(&key.as_str()) || key.ends_with("namespace"))
        && (is_named_so
            || key.contains("secret")
            || description.contains("name of")
            || description.contains("reference to"))
}

/// Where the table and the schema of one kind disagree.
fn disagreements(kind: &GroupKind, fields: &Fields, is_namespaced: bool) -> Vec<String> {
    let table = Vec::from_iter(
        REFERRERS.iter().filter(|referrer| referrer.kind == *kind).flat_map(|referrer| &referrer.fields),
    );
    let is_excused = |path: &str| {
        let mut ends = NO_USE.iter().flat_map(|(_, ends)| ends.split_whitespace());
        ends.any(|end| format!(".{}.{path}", kind.kind).ends_with(&format!(".{end}")))
    };
    let unhandled =
        fields.suspects.iter().filter(|path| !table.iter().any(|field| field.path == **path) && !is_excused(path));
    let mut found = Vec::from_iter(unhandled.map(|path| format!("{kind} {path} is in neither the table nor NO_USE")));
    for field in table {
        let path = &field.path;
        // Kubernetes ignores the namespace of a service account's Secret, and a claim speaks for its template.
        let is_confined = !is_namespaced || path == "secrets.name" || path.contains("volumeClaimTemplate");
        if !fields.all.contains(path) && !path.contains("metadata.") {
            found.push(format!("{kind} has no {path}"));
        } else if fields.with_namespace.contains(path) && !field.crosses_namespaces && !is_confined {
            found.push(format!("{kind} {path} can name another namespace"));
        }
    }
    found
}

#[test]
fn every_reference_in_the_kubernetes_api_is_handled() {
    let plane = ControlPlane::start();
    let get = |path: &str| serde_json::from_str::<Value>(&plane.kubectl(&["get", "--raw", path], "")).unwrap();
    let groups = get("/apis");
    let versions = groups["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|group| group["preferredVersion"]["groupVersion"].as_str().unwrap());
    let mut found = Vec::new();
    let mut checked = 0;
    for version in versions.chain(["v1"]) {
        let path = format!("{}/{version}", if version == "v1" { "api" } else { "apis" });
        let definitions = get(&format!("/openapi/v3/{path}"))["components"]["schemas"].take();
        for resource in get(&format!("/{path}"))["resources"].as_array().unwrap() {
            if !resource["verbs"].as_array().unwrap().contains(&json!("watch")) {
                continue;
            }
            let kind = GroupKind::of(version, resource["kind"].as_str().unwrap());
            let name = json!({"group": kind.group, "version": version.rsplit('/').next(), "kind": kind.kind});
            let mut schemas = definitions.as_object().unwrap().values();
            let schema = schemas.find(|schema| schema["x-kubernetes-group-version-kind"][0] == name).unwrap();
            found.extend(disagreements(&kind, &Fields::of(schema, &definitions), resource["namespaced"] == true));
            checked += 1;
        }
    }
    assert!(found.is_empty() && checked > 50, "in {checked} kinds: {found:#?}");
}

#[test]
#[ignore = "needs the folder GATEWAY_API_CRDS"]
#[expect(clippy::disallowed_methods, reason = "it reads those files")]
fn gateway_crds_every_reference_in_the_gateway_api_is_handled() {
    let folder = std::env::var("GATEWAY_API_CRDS").expect("GATEWAY_API_CRDS names the folder");
    let files = std::fs::read_dir(folder).expect("it has the Gateway API's experimental CRDs");
    let documents = Vec::from_iter(files.flat_map(|file| read_yaml(&file.unwrap().path()).unwrap()));
    let definitions =
        Vec::from_iter(documents.iter().filter(|document| document["kind"] == "CustomResourceDefinition"));
    let mut found = Vec::new();
    for spec in definitions.iter().map(|definition| &definition["spec"]) {
        let kind = GroupKind::new(spec["group"].as_str().unwrap(), spec["names"]["kind"].as_str().unwrap());
        let mut fields = Fields::default();
        for version in spec["versions"].as_array().unwrap() {
            fields.walk(&version["schema"]["openAPIV3Schema"], &Value::Null, "", "");
        }
        found.extend(disagreements(&kind, &fields, spec["scope"] == "Namespaced"));
    }
    assert!(found.is_empty() && definitions.len() > 10, "in {} kinds: {found:#?}", definitions.len());
}

#[test]
fn a_new_reference_field_is_noticed() {
    let text = json!({"type": "string"});
    let spec = json!({"properties": {"keyRef": {"properties": {"name": text}}, "backupSecret": text, "colour": text,
        "source": {"type": "string", "description": "The name of a ConfigMap."}}});
    let fields = Fields::of(&json!({"properties": {"spec": spec}}), &Value::Null);
    assert_eq!(disagreements(&GroupKind::new("", "ConfigMap"), &fields, true).len(), 3);
}

/// `check --live` cannot tell for the kinds that the lab's cluster lacks.
#[test]
fn the_chart_lets_the_cleaner_list_every_kind_that_can_refer_to_a_dependent() {
    let rendered =
        Rendered::new(&[], json!({"config": {"functions": {"cascade-cleaner": {"namespaces": ["shop"]}}}})).unwrap();
    let rules = rendered.find("ClusterRole", "wakeline:w-cascade-cleaner").items("/rules");
    for GroupKind { group, kind } in REFERRERS.iter().map(|referrer| &referrer.kind) {
        let ending = if kind.ends_with('s') || kind.ends_with("sh") { "es" } else { "s" };
        let plural =
            format!("{}{ending}", kind.to_lowercase()).replace("policys", "policies").replace("proxys", "proxies");
        let allows = |rule: &Value| {
            rule["apiGroups"][0] == **group
                && (rule["resources"][0] == "*" || rule["resources"][0] == plural)
                && rule["verbs"].as_array().unwrap().contains(&json!("list"))
        };
        assert!(rules.iter().any(allows), "{plural}.{group}");
    }
}
