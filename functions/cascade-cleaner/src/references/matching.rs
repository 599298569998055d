//! Decides whether a field of one object names another object.

use wakeline_sdk::{
    fields::{string_entries, values_at},
    prelude::*,
};

/// An API group and a kind.
pub type Kind = (&'static str, &'static str);

pub const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";

/// A kind whose objects refer to others.
pub struct Referrer {
    pub kind: GroupKind,
    pub fields: Vec<Field>,
    /// The paths of its Pod templates, whose labels a Service may select. A Pod's own is empty.
    pub templates: Vec<&'static str>,
}

#[derive(Clone)]
pub struct Field {
    /// Keys joined by dots. A list on the way stands for each of its items.
    pub path: String,
    /// Whether it can name an object of another namespace.
    pub crosses_namespaces: bool,
    pub(crate) form: Form,
}

/// How a field names an object.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// The name of an object of this kind.
    Name(Kind),
    /// The same, or `namespace/name`.
    QualifiedName(Kind),
    /// A name beside a `kind` and a group. `default` is the kind where none is given.
    Typed { default: &'static str, can_be: fn(&GroupKind) -> bool },
    /// A Service's name in the cluster's DNS, alone or in a URL.
    Host,
    /// The same, or the bare name of a Service in the same namespace.
    HostOrName,
    /// What the names of a StatefulSet's claims begin with.
    ClaimTemplate,
    /// A Service's own name, in the label of its EndpointSlices.
    SliceLabel,
    /// The labels of an EndpointSlice that adds backends to those that a Service selects.
    AddedEndpoints,
    /// A map with pairs such as `…-secret-name` and `…-secret-namespace`.
    SecretParameters,
    /// Annotations with which ingress controllers name a Secret, a ConfigMap or a Service.
    IngressAnnotations,
    /// An admission policy's parameters, by name or by selector. The policy has their kind.
    AdmissionParameters,
}

fn is(kind: &GroupKind, (group, name): Kind) -> bool {
    kind.group == group && kind.kind == name
}

pub fn is_core(kind: &GroupKind, names: &[&str]) -> bool {
    kind.group.is_empty() && names.contains(&kind.kind.as_str())
}

/// Whether the kind may belong to an add-on.
pub fn is_custom(kind: &GroupKind) -> bool {
    kind.group.contains('.') && kind.group != "networking.k8s.io" && kind.group != GATEWAY_GROUP
}

impl Field {
    /// Whether it can name any object of this kind. If not, nothing need be read.
    pub(crate) fn can_name(&self, kind: &GroupKind) -> bool {
        match self.form {
            Form::Name(named) | Form::QualifiedName(named) => is(kind, named),
            Form::Typed { can_be, .. } => can_be(kind),
            Form::Host | Form::HostOrName | Form::AddedEndpoints => is_core(kind, &["Service"]),
            Form::ClaimTemplate => is_core(kind, &["PersistentVolumeClaim"]),
            Form::SliceLabel => is(kind, ("discovery.k8s.io", "EndpointSlice")),
            Form::SecretParameters => is_core(kind, &["Secret"]),
            Form::IngressAnnotations => is_core(kind, &["Secret", "ConfigMap", "Service"]),
            Form::AdmissionParameters => is_core(kind, &["Secret", "ConfigMap"]) || is_custom(kind),
        }
    }

    /// Whether this field of `user` names `target`.
    pub fn names(&self, user: &Object, target: &Object) -> bool {
        let (path, key) = self.path.rsplit_once('.').unwrap_or(("", &self.path));
        self.can_name(&target.group_kind())
            && values_at(user, path).into_iter().any(|parent| Reference { user, parent, key }.names(self.form, target))
    }
}

/// One occurrence of a field.
struct Reference<'a> {
    user: &'a Object,
    /// The JSON object that has the field, and perhaps a kind and a namespace beside it.
    parent: &'a Value,
    key: &'a str,
}

impl Reference<'_> {
    fn names(&self, form: Form, target: &Object) -> bool {
        let value = &self.parent[self.key];
        let text = value.as_str().unwrap_or_default();
        match form {
            Form::Name(_) => text == target.name() && self.is_in_namespace_of(target),
            Form::QualifiedName(_) => self.is_qualified_name_of(text, target),
            Form::Typed { default, .. } => {
                text == target.name() && self.is_in_namespace_of(target) && self.has_kind_of(target, default)
            }
            Form::Host => is_host_of(text, target),
            Form::HostOrName => {
                is_host_of(text, target) || (host(text) == target.name() && self.is_in_namespace_of(target))
            }
            Form::ClaimTemplate => {
                let ordinal = target.name().strip_prefix(&format!("{text}-{}-", self.user.name()));
                ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
                    && self.user.namespace() == target.namespace()
            }
            Form::SliceLabel => {
                target.label("kubernetes.io/service-name") == Some(text) && self.is_in_namespace_of(target)
            }
            Form::AddedEndpoints => {
                value["kubernetes.io/service-name"] == target.name()
                    && value["endpointslice.kubernetes.io/managed-by"] != "endpointslice-controller.k8s.io"
                    && target["spec"]["selector"].is_object()
                    && self.is_in_namespace_of(target)
            }
            Form::SecretParameters => {
                string_entries(value).any(|(key, name)| is_secret_parameter(value, key, name, target))
            }
            Form::IngressAnnotations => {
                string_entries(value).any(|(key, names)| self.is_annotation_for(key, names, target))
            }
            Form::AdmissionParameters => {
                let selector = Selector::from_label_selector(&self.parent["selector"]);
                let is_selected = selector.is_some_and(|selector| selector.matches(&target["metadata"]["labels"]));
                (text == target.name() || is_selected) && self.is_in_namespace_of(target)
            }
        }
    }

    fn sibling(&self, key: &str) -> Option<&str> {
        self.parent[key].as_str().filter(|text| !text.is_empty())
    }

    /// Where neither the reference nor its object has a namespace, it may mean any.
    fn is_in_namespace_of(&self, target: &Object) -> bool {
        let key = match self.key {
            "name" => "namespace".to_owned(),
            key => format!("{}Namespace", key.trim_end_matches("Name")),
        };
        let namespace = self.sibling(&key).or(self.user.namespace());
        namespace.zip(target.namespace()).is_none_or(|(named, actual)| named == actual)
    }

    /// A group that is left out, or that the server has filled in for a parent Service, is read as the target's.
    fn has_kind_of(&self, target: &Object, default: &str) -> bool {
        let of_version = self.sibling("apiVersion").and_then(|version| version.split_once('/')).map(|(group, _)| group);
        let fits = |group: &str| {
            group == target.group_kind().group
                || group == "core"
                || (group == GATEWAY_GROUP && target.kind() == "Service")
        };
        self.sibling("kind").unwrap_or(default) == target.kind()
            && self.sibling("group").or(self.sibling("apiGroup")).or(of_version).is_none_or(fits)
    }

    fn is_annotation_for(&self, key: &str, names: &str, target: &Object) -> bool {
        let words: &[&str] = match target.kind() {
            "Secret" => &["secret", "jwt-key"],
            "ConfigMap" => &["headers", "configmap"],
            _ => &["default-backend"],
        };
        words.iter().any(|word| key.contains(word))
            && names.split(',').any(|written| self.is_qualified_name_of(written.trim(), target))
    }

    fn is_qualified_name_of(&self, written: &str, target: &Object) -> bool {
        match written.split_once('/') {
            Some((namespace, name)) => (Some(namespace), name) == (target.namespace(), target.name()),
            None => (self.user.namespace(), written) == (target.namespace(), target.name()),
        }
    }
}

/// Of a URL, or of an address with or without a port.
fn host(text: &str) -> String {
    let authority = text.split_once("://").map_or(text, |(_, rest)| rest);
    authority.split(['/', ':']).next().unwrap_or_default().to_lowercase()
}

/// `web.shop`, `web.shop.svc` with any cluster domain, or the name of a Pod below either.
fn is_host_of(text: &str, service: &Object) -> bool {
    let host = host(text);
    let labels: Vec<&str> = host.trim_end_matches('.').split('.').collect();
    let own = [service.name(), service.namespace().unwrap_or_default()];
    labels.ends_with(&own) || labels.windows(3).any(|three| three[..2] == own && three[2] == "svc")
}

fn is_secret_parameter(parameters: &Value, key: &str, name: &str, secret: &Object) -> bool {
    let plain = key.to_lowercase().replace('-', "");
    let namespace = parameters[format!("{key}space")].as_str();
    plain.ends_with("secretname")
        && fits_template(name, secret.name())
        && namespace.is_none_or(|namespace| fits_template(namespace, secret.namespace().unwrap_or_default()))
}

/// Anything may stand for the part from the first `${` to the last `}`.
fn fits_template(template: &str, name: &str) -> bool {
    match template.split_once("${").zip(template.rsplit_once('}')) {
        Some(((start, _), (_, end))) => name.starts_with(start) && name.ends_with(end),
        None => template == name,
    }
}
