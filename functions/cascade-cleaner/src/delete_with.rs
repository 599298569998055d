//! The annotation `wakeline.io/delete-with`.

use wakeline_sdk::prelude::*;

pub const DELETE_WITH: &str = "wakeline.io/delete-with";

/// Indexes dependents by the owner's name alone, since its kind can be written in many ways.
pub fn index(dependents: &[ResourceName]) -> Index {
    let values = |object: &Object| {
        let owners = object.annotation(DELETE_WITH).into_iter().flat_map(|value| value.split(','));
        owners.filter_map(|owner| owner.rsplit('/').next()).map(|name| name.trim().to_owned()).collect()
    };
    Index { name: "declared", sources: dependents.iter().cloned().map(Source::from).collect(), values }
}

pub struct Declaration<'a> {
    pub kind: ResourceName,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> Declaration<'a> {
    pub fn parse(value: &'a str) -> Result<Self, String> {
        let malformed = || format!("its {DELETE_WITH} is not one `kind/name` or `kind/namespace/name`");
        let (kind, namespace, name) = match value.split('/').map(str::trim).collect::<Vec<_>>()[..] {
            _ if value.contains(',') => return Err(malformed()),
            [kind, name] => (kind, None, name),
            [kind, namespace, name] => (kind, Some(namespace), name),
            _ => return Err(malformed()),
        };
        let kind = kind.parse::<ResourceName>().ok().filter(|kind| !kind.is_whole_group()).ok_or_else(malformed)?;
        Ok(Self { kind, namespace, name })
    }
}

pub enum Declares {
    Yes,
    No,
    /// It has the owner's name, but cannot be read for certain.
    Unclear(String),
}

/// Whether `dependent` names `owner` in its annotation.
pub async fn declares(dependent: &Object, owner: &Object, view: &View) -> Result<Declares> {
    let Some(value) = dependent.annotation(DELETE_WITH) else { return Ok(Declares::No) };
    let Declaration { kind, namespace, name } = match Declaration::parse(value) {
        Ok(declaration) => declaration,
        Err(problem) => return Ok(Declares::Unclear(problem)),
    };
    let namespace = namespace.or(dependent.namespace().filter(|_| owner.namespace().is_some()));
    Ok(if (namespace, name) != (owner.namespace(), owner.name()) {
        Declares::No
    } else if view.is_named(&owner.group_kind(), &kind).await? {
        Declares::Yes
    } else if kind.to_string().eq_ignore_ascii_case(owner.kind()) {
        let whole_kind = owner.group_kind();
        Declares::Unclear(format!("its {DELETE_WITH} must name the kind as `{whole_kind}`, if it means that one"))
    } else {
        Declares::No
    })
}
