//! The annotation that says which function keeps an object, and for which watched object.

use std::{collections::BTreeMap, sync::LazyLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wakeline_runtime::Index;
use wakeline_schemas::{GroupKind, Object, ObjectRef};

/// On each applied object, so that a selector finds them.
pub const MANAGED_LABEL: &str = Object::MANAGED;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    pub function: String,
    #[serde(rename = "for")]
    pub owner: ObjectRef,
    /// The object's own name. Someone's copy of the object has the annotation too, and is not the function's.
    pub on: String,
    /// A hash of the manifest, without its secrets.
    pub revision: String,
    /// The pointers of the manifest's values, so that one which is no longer applied can be removed.
    pub fields: Vec<String>,
}

impl Marker {
    pub fn of(object: &Object) -> Option<Self> {
        let marker: Self = serde_json::from_str(object.annotation(Object::MANAGED)?).ok()?;
        (marker.on == object.reference().to_string()).then_some(marker)
    }

    /// The value under which [`Self::index`] has the objects of one owner. All of a function's are under its name.
    pub(crate) fn index_value(function: &str, owner: &ObjectRef) -> String {
        format!("{function} {}", owner.key())
    }

    /// All functions share one index for each kind.
    pub(crate) fn index(kind: GroupKind) -> Index {
        static NAMES: LazyLock<Mutex<BTreeMap<GroupKind, &'static str>>> = LazyLock::new(Mutex::default);
        let name = *NAMES.lock().entry(kind.clone()).or_insert_with(|| format!("applied {kind}").leak());
        let values = |object: &Object| {
            let values = |marker: Self| [Self::index_value(&marker.function, &marker.owner), marker.function];
            Self::of(object).into_iter().flat_map(values).collect()
        };
        Index { name, sources: vec![kind.into()], values }
    }
}
