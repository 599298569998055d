//! A JSON document as one flat list that borrows its texts. A tree of `Value`s would be the largest part of an event's cost.

use std::borrow::Cow;

use serde_json::Number;

use crate::{
    Cursor, Fields,
    fields::{ROOM, write_text},
};

const USUAL_NODES: usize = 128;
/// As in serde_json.
const DEEPEST: usize = 127;

/// The nodes in document order. The first is the root.
pub struct Tree<'a> {
    nodes: Vec<Node<'a>>,
}

pub struct Node<'a> {
    /// Empty for an item of a list.
    pub key: Cow<'a, str>,
    pub value: Content<'a>,
    /// The index after its last descendant.
    pub end: usize,
    /// The text that the value was read from, unless it was set since.
    pub json: Option<&'a str>,
}

pub enum Content<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    List,
    Map,
}

impl Default for Tree<'_> {
    fn default() -> Self {
        Self { nodes: Vec::with_capacity(USUAL_NODES) }
    }
}

impl<'a> Tree<'a> {
    /// Succeeds for just the text that a `Value` can be read from.
    pub fn parse(json: &'a str) -> Option<Self> {
        let mut tree = Self::default();
        let mut cursor = Cursor::new(json);
        tree.read("".into(), &mut cursor, DEEPEST)?;
        cursor.end().map(|()| tree)
    }

    /// Appends the cursor's next value. If that is invalid or nests over `levels` deep, tree and cursor stay as they were.
    pub fn push_next(&mut self, key: Cow<'a, str>, cursor: &mut Cursor<'a>, levels: usize) -> Option<usize> {
        let index = self.nodes.len();
        let start = cursor.rest()?;
        if self.read(key, cursor, levels).is_none() {
            self.truncate(index);
            *cursor = Cursor::new(start);
            return None;
        }
        Some(index)
    }

    fn read(&mut self, key: Cow<'a, str>, cursor: &mut Cursor<'a>, levels: usize) -> Option<()> {
        let start = cursor.rest()?;
        let value = match start.as_bytes()[0] {
            b'{' => Content::Map,
            b'[' => Content::List,
            b'"' => Content::Text(cursor.text()?),
            _ => match cursor.skip()? {
                "null" => Content::Null,
                "true" => Content::Bool(true),
                "false" => Content::Bool(false),
                number => Content::Number(number.parse().ok()?),
            },
        };
        let index = self.push(key, value);
        match (&self.nodes[index].value, levels) {
            (Content::Map | Content::List, 0) => return None,
            (Content::Map, _) => cursor.members(|key, cursor| self.read(key, cursor, levels - 1))?,
            (Content::List, _) => cursor.items(|cursor| self.read("".into(), cursor, levels - 1))?,
            _ => {}
        }
        self.close(index);
        self.nodes[index].json = cursor.read_since(start);
        Some(())
    }

    /// Appends a value. The members of a map follow it until it is [closed](Self::close).
    pub fn push(&mut self, key: Cow<'a, str>, value: Content<'a>) -> usize {
        let index = self.nodes.len();
        self.nodes.push(Node { key, value, end: index + 1, json: None });
        index
    }

    pub fn close(&mut self, map: usize) {
        self.nodes[map].end = self.nodes.len();
    }

    /// Removes each node from `index` on: the last member of a map that is not closed yet.
    pub fn truncate(&mut self, index: usize) {
        self.nodes.truncate(index);
    }

    /// What the node had in it is no longer written.
    pub fn set(&mut self, index: usize, value: Content<'a>) {
        self.nodes[index].value = value;
        self.nodes[index].json = None;
    }

    /// Its value must be [set](Self::set) too, or the map around it would be copied with the old key.
    pub fn rename(&mut self, index: usize, key: String) {
        self.nodes[index].key = key.into();
    }

    /// The root must be a map.
    pub fn into_fields(mut self) -> Fields {
        self.forget_changed_texts();
        let capacity = self.size(0) + ROOM;
        let members = self.children(0).map(|index| (&self.nodes[index].key, index));
        Fields::write(capacity, members, |json, index| self.write(json, index))
    }

    /// About how long its JSON is.
    fn size(&self, index: usize) -> usize {
        let node = &self.nodes[index];
        let value = match (node.json, &node.value) {
            (Some(unchanged), _) => unchanged.len(),
            (_, Content::Text(text)) => text.len() + text.len() / 16,
            (_, Content::List | Content::Map) => self.children(index).map(|child| self.size(child)).sum(),
            _ => 0,
        };
        node.key.len() + value + r#""":"","#.len()
    }

    pub fn into_json(mut self) -> Vec<u8> {
        self.forget_changed_texts();
        let mut json = Vec::new();
        self.write(&mut json, 0);
        json
    }

    /// A map or a list cannot be copied once something in it was set.
    fn forget_changed_texts(&mut self) {
        let mut next_changed = usize::MAX;
        for (index, node) in self.nodes.iter_mut().enumerate().rev() {
            if node.json.is_none() || next_changed < node.end {
                node.json = None;
                next_changed = index;
            }
        }
    }

    fn write(&self, json: &mut Vec<u8>, index: usize) {
        let node = &self.nodes[index];
        let [open, close] = match (node.json, &node.value) {
            (Some(unchanged), _) => return json.extend_from_slice(unchanged.as_bytes()),
            (_, Content::Null) => return json.extend_from_slice(b"null"),
            (_, Content::Bool(value)) => return json.extend(value.to_string().bytes()),
            (_, Content::Number(number)) => return json.extend(number.to_string().bytes()),
            (_, Content::Text(text)) => return write_text(json, text),
            (_, Content::List) => *b"[]",
            (_, Content::Map) => *b"{}",
        };
        json.push(open);
        for child in self.children(index) {
            json.extend((child > index + 1).then_some(b','));
            if open == b'{' {
                write_text(json, &self.nodes[child].key);
                json.push(b':');
            }
            self.write(json, child);
        }
        json.push(close);
    }

    #[inline]
    pub fn nodes(&self) -> &[Node<'a>] {
        &self.nodes
    }

    #[inline]
    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let end = self.nodes[parent].end;
        let within = move |index: usize| (index < end).then_some(index);
        std::iter::successors(within(parent + 1), move |child| within(self.nodes[*child].end))
    }

    #[inline]
    pub fn child(&self, parent: usize, key: &str) -> Option<usize> {
        self.children(parent).find(|child| self.nodes[*child].key == key)
    }

    #[inline]
    pub fn text(&self, index: usize) -> Option<&str> {
        match &self.nodes[index].value {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    #[inline]
    pub fn child_text(&self, parent: usize, key: &str) -> Option<&str> {
        self.text(self.child(parent, key)?)
    }

    pub fn is_list(&self, index: usize) -> bool {
        matches!(self.nodes[index].value, Content::List)
    }
}

impl<'a> std::ops::Index<usize> for Tree<'a> {
    type Output = Node<'a>;

    #[inline]
    fn index(&self, index: usize) -> &Node<'a> {
        &self.nodes[index]
    }
}
