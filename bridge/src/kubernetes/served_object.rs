//! Reads objects as the API server sends them, and leaves out what the log does not hold.

use std::borrow::Cow;

use serde::Deserialize;
use wakeline_json::{Content, Cursor, Tree};
use wakeline_kubernetes::{ApiError, ESCAPED_KEY};
use wakeline_schemas::{Object, Resource, escaping::push_pointer};

/// JSON readers commonly stop at 128 levels, and the event around an object adds some.
const DEEPEST: usize = 100;

#[derive(Default)]
pub struct ServedObject<'a> {
    /// With `metadata`, but without `managedFields` and the last-applied annotation.
    pub tree: Tree<'a>,
    pub managed_fields: Option<&'a str>,
    /// The pointers of the fields that no reader could parse, sorted.
    pub omitted: Vec<String>,
}

impl<'a> ServedObject<'a> {
    pub fn read(cursor: &mut Cursor<'a>, resource: &'a Resource) -> Option<Self> {
        let mut this = Self::default();
        let root = this.tree.push("".into(), Content::Map);
        // The items of a list lack these two.
        this.tree.push("apiVersion".into(), Content::Text(resource.api_version().into()));
        this.tree.push("kind".into(), Content::Text(Cow::Borrowed(&resource.kind)));
        let mut has_metadata = false;
        cursor.members(|key, cursor| match &*key {
            "metadata" if !has_metadata && cursor.rest()?.starts_with('{') => {
                has_metadata = true;
                this.read_metadata(cursor)
            }
            "apiVersion" | "kind" | "metadata" => cursor.skip().map(drop),
            _ => this.read_field("", key, cursor),
        })?;
        if !has_metadata {
            this.tree.push("metadata".into(), Content::Map);
        }
        this.tree.close(root);
        this.omitted.sort_unstable();
        Some(this)
    }

    fn read_metadata(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        let metadata = self.tree.push("metadata".into(), Content::Map);
        cursor.members(|key, cursor| match &*key {
            "managedFields" => cursor.skip().map(|json| self.managed_fields = Some(json)),
            "annotations" if cursor.rest()?.starts_with('{') => self.read_annotations(cursor),
            _ => self.read_field("/metadata", key, cursor),
        })?;
        self.tree.close(metadata);
        Some(())
    }

    fn read_annotations(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        let annotations = self.tree.push("annotations".into(), Content::Map);
        let mut was_applied = false;
        cursor.members(|key, cursor| match &*key {
            Object::LAST_APPLIED => cursor.skip().map(|_| was_applied = true),
            _ => self.read_field("/metadata/annotations", key, cursor),
        })?;
        self.tree.close(annotations);
        if was_applied && self.tree.children(annotations).next().is_none() {
            self.tree.truncate(annotations);
        }
        Some(())
    }

    fn read_field(&mut self, parent: &str, key: Cow<'a, str>, cursor: &mut Cursor<'a>) -> Option<()> {
        match self.tree.push_next(key.clone(), cursor, DEEPEST) {
            Some(field) if self.tree.nodes()[field..].iter().all(|node| node.key != ESCAPED_KEY) => return Some(()),
            Some(field) => self.tree.truncate(field),
            None => _ = cursor.skip()?,
        }
        push_pointer(self.omitted.push_mut(parent.to_owned()), &key);
        Some(())
    }
}

/// One answer to a list request.
#[derive(Default)]
pub struct Page<'a> {
    pub metadata: PageMetadata,
    items: Vec<&'a str>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PageMetadata {
    pub resource_version: String,
    #[serde(default)]
    pub r#continue: String,
}

impl<'a> Page<'a> {
    pub fn read(json: &'a [u8]) -> Result<Self, ApiError> {
        let mut metadata = None;
        let mut items = Vec::new();
        read_answer(json, |key, cursor| match &*key {
            "metadata" => cursor.skip().map(|json| metadata = serde_json::from_str(json).ok()),
            "items" if cursor.rest()?.starts_with('[') => {
                cursor.items(|cursor| cursor.skip().map(|item| items.push(item)))
            }
            // Any other value would pass for a list without objects.
            "items" => cursor.skip().filter(|json| *json == "null").map(drop),
            _ => cursor.skip().map(drop),
        })?;
        Ok(Self { metadata: metadata.ok_or_else(unexpected)?, items })
    }

    /// Each is read when it is asked for, since the trees of a whole page would take megabytes.
    pub fn objects(&self, resource: &'a Resource) -> impl ExactSizeIterator<Item = Result<ServedObject<'a>, ApiError>> {
        self.items.iter().map(move |item| ServedObject::read(&mut Cursor::new(item), resource).ok_or_else(unexpected))
    }
}

/// Reads the map that an answer, or a line of a watch, consists of.
pub fn read_answer<'a>(
    json: &'a [u8],
    visit: impl FnMut(Cow<'a, str>, &mut Cursor<'a>) -> Option<()>,
) -> Result<(), ApiError> {
    let mut cursor = Cursor::new(str::from_utf8(json).map_err(|_| unexpected())?);
    cursor.members(visit).and_then(|()| cursor.end()).ok_or_else(unexpected)
}

/// It gives no text from the answer, since that may be a Secret.
pub fn unexpected() -> ApiError {
    ApiError::Unreachable("its answer is not the expected JSON".to_owned())
}
