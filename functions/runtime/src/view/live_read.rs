//! Describes a read that goes to the API server and not to the log.

use wakeline_schemas::{GroupKind, Object, ObjectRef};
use wakeline_settings::Selector;

/// A request to an API server.
#[derive(Clone, Debug)]
pub struct LiveRead {
    /// The kind to read.
    pub kind: GroupKind,
    /// By default all namespaces.
    pub namespace: Option<String>,
    /// By default all names.
    pub name: Option<String>,
    /// The labels to match.
    pub selector: Selector,
    /// The Secret with the kubeconfig of a workload cluster, to read there.
    pub kubeconfig: Option<ObjectRef>,
    /// Fields that the server can select by, each with the value that it must have.
    pub fields: Vec<(&'static str, String)>,
    /// How much of each object is needed.
    pub detail: Detail,
}

/// How much of each object a live read gives. A test or a replay may give more.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    pub(crate) metadata_only: bool,
    pub(crate) managed_fields: bool,
    pub(crate) without: &'static [&'static str],
    pub(crate) page_size: Option<u32>,
}

impl LiveRead {
    /// Every object of a kind, in one namespace or in all.
    pub fn all(kind: GroupKind, namespace: Option<&str>) -> Self {
        let namespace = namespace.map(str::to_owned);
        let selector = Selector::default();
        Self { kind, namespace, name: None, selector, kubeconfig: None, fields: Vec::new(), detail: Detail::default() }
    }

    /// One object.
    pub fn one(object: &ObjectRef) -> Self {
        Self { name: Some(object.name.clone()), ..Self::all(object.group_kind(), object.namespace.as_deref()) }
    }

    /// The Pods of one Node.
    pub fn pods_on(node: &str) -> Self {
        Self::all(GroupKind::new("", "Pod"), None).having("spec.nodeName", node)
    }

    /// Whether it asks for this object.
    pub fn covers(&self, object: &Object) -> bool {
        object.group_kind() == self.kind
            && self.namespace.as_deref().is_none_or(|namespace| object.namespace() == Some(namespace))
            && self.name.as_deref().is_none_or(|name| object.name() == name)
            && self.fields.iter().all(|(path, value)| path.split('.').fold(&**object, |held, key| &held[key]) == value)
            && self.selector.matches(&object["metadata"]["labels"])
    }

    /// Only objects whose labels match.
    pub fn matching(mut self, selector: Selector) -> Self {
        self.selector = selector;
        self
    }

    /// Only objects with this value in a field that the server can select by, such as a Service's `spec.type`.
    pub fn having(mut self, field: &'static str, value: &str) -> Self {
        self.fields.push((field, value.to_owned()));
        self
    }

    /// A list needs only the `apiVersion`, `kind` and `metadata` of each object.
    pub fn metadata_only(mut self) -> Self {
        self.detail.metadata_only = true;
        self
    }

    /// Keeps `metadata.managedFields`, which is otherwise dropped as in the log.
    pub fn with_managed_fields(mut self) -> Self {
        self.detail.managed_fields = true;
        self
    }

    /// The fields at these JSON Pointers are not needed, and take no memory.
    pub fn without(mut self, pointers: &'static [&'static str]) -> Self {
        self.detail.without = pointers;
        self
    }

    /// Asks for so many objects at a time. By default a list is one request.
    pub fn in_pages_of(mut self, size: u32) -> Self {
        self.detail.page_size = Some(size);
        self
    }

    /// In the workload cluster whose kubeconfig is in this Secret.
    pub fn through(mut self, kubeconfig: &ObjectRef) -> Self {
        self.kubeconfig = Some(kubeconfig.clone());
        self
    }
}
