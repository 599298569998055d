//! A JSON document as one flat list that borrows its texts. A tree of `Value`s would cost more than all the rules.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::{
    Deserializer, Serialize, Serializer,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Number, value::RawValue};

const USUAL_NODES: usize = 128;

/// The nodes in document order. The first is the root.
pub struct Tree<'a> {
    pub(crate) nodes: Vec<Node<'a>>,
    depth: usize,
}

pub(crate) struct Node<'a> {
    /// Empty for an item of a list.
    pub key: Cow<'a, str>,
    pub value: Content<'a>,
    /// The index after its last descendant.
    pub end: usize,
}

pub(crate) enum Content<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    List,
    Map,
}

impl<'a> Tree<'a> {
    /// Succeeds for just the text that a `Value` can be read from.
    pub fn parse(json: &'a str) -> Option<Self> {
        let mut tree = Self { nodes: Vec::with_capacity(USUAL_NODES), depth: 0 };
        let root = Reader { tree: &mut tree, key: Cow::Borrowed(""), depth: 0 };
        root.deserialize(&mut serde_json::Deserializer::from_str(json)).ok()?;
        Some(tree)
    }

    /// The map that has these keys and JSON texts.
    pub fn of_fields(fields: &BTreeMap<&'a str, &'a RawValue>) -> Option<Self> {
        let mut tree = Self { nodes: Vec::with_capacity(USUAL_NODES), depth: 0 };
        let mut fields = fields.iter();
        let read = Reader { tree: &mut tree, key: Cow::Borrowed(""), depth: 0 }.branch(Content::Map, |tree, depth| {
            let Some((key, json)) = fields.next() else { return Ok(false) };
            Reader { tree, key: Cow::Borrowed(key), depth }.deserialize(*json).map(|()| true)
        });
        read.ok().map(|()| tree)
    }

    /// The reverse of [`Self::of_fields`].
    pub fn to_fields(&self) -> BTreeMap<Box<str>, Box<RawValue>> {
        let json = |index| serde_json::value::to_raw_value(&Subtree { tree: self, index }).expect("it is plain JSON");
        self.children(0).map(|index| (self.nodes[index].key.as_ref().into(), json(index))).collect()
    }

    /// How many lists and maps nest in it.
    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.nodes.iter().any(|node| node.key == key)
    }

    pub(crate) fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let end = self.nodes[parent].end;
        let within = move |index: usize| (index < end).then_some(index);
        std::iter::successors(within(parent + 1), move |child| within(self.nodes[*child].end))
    }

    pub(crate) fn child(&self, parent: usize, key: &str) -> Option<usize> {
        self.children(parent).find(|child| self.nodes[*child].key == key)
    }

    pub(crate) fn text(&self, index: usize) -> Option<&str> {
        match &self.nodes[index].value {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn child_text(&self, parent: usize, key: &str) -> Option<&str> {
        self.text(self.child(parent, key)?)
    }

    pub(crate) fn is_list(&self, index: usize) -> bool {
        matches!(self.nodes[index].value, Content::List)
    }
}

impl Serialize for Tree<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Subtree { tree: self, index: 0 }.serialize(serializer)
    }
}

struct Subtree<'t, 'a> {
    tree: &'t Tree<'a>,
    index: usize,
}

impl Serialize for Subtree<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let tree = self.tree;
        let children = tree.children(self.index).map(|index| Subtree { tree, index });
        match &tree.nodes[self.index].value {
            Content::Null => serializer.serialize_unit(),
            Content::Bool(value) => serializer.serialize_bool(*value),
            Content::Number(number) => number.serialize(serializer),
            Content::Text(text) => serializer.serialize_str(text),
            Content::List => serializer.collect_seq(children),
            Content::Map => serializer.collect_map(children.map(|child| (&tree.nodes[child.index].key, child))),
        }
    }
}

/// Appends one value and its descendants.
struct Reader<'t, 'a> {
    tree: &'t mut Tree<'a>,
    key: Cow<'a, str>,
    depth: usize,
}

impl<'t, 'a> Reader<'t, 'a> {
    fn push(self, value: Content<'a>) -> &'t mut Tree<'a> {
        let end = self.tree.nodes.len() + 1;
        self.tree.nodes.push(Node { key: self.key, value, end });
        self.tree
    }

    fn leaf<E>(self, value: Content<'a>) -> Result<(), E> {
        self.push(value);
        Ok(())
    }

    /// `read_child` says whether there was one more.
    fn branch<E>(
        self,
        value: Content<'a>,
        mut read_child: impl FnMut(&mut Tree<'a>, usize) -> Result<bool, E>,
    ) -> Result<(), E> {
        let index = self.tree.nodes.len();
        let depth = self.depth + 1;
        let tree = self.push(value);
        tree.depth = tree.depth.max(depth);
        while read_child(tree, depth)? {}
        tree.nodes[index].end = tree.nodes.len();
        Ok(())
    }
}

impl<'a> DeserializeSeed<'a> for Reader<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Reader<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.leaf(Content::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.leaf(Content::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.leaf(Content::Number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.leaf(Content::Number(value.into()))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.leaf(Number::from_f64(value).map_or(Content::Null, Content::Number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<(), E> {
        self.leaf(Content::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.leaf(Content::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        self.branch(Content::List, |tree, depth| {
            Ok(items.next_element_seed(Reader { tree, key: Cow::Borrowed(""), depth })?.is_some())
        })
    }

    fn visit_map<A: MapAccess<'a>>(self, mut fields: A) -> Result<(), A::Error> {
        #[derive(serde::Deserialize)]
        #[serde(transparent)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        self.branch(Content::Map, |tree, depth| match fields.next_key()? {
            Some(Key(key)) => fields.next_value_seed(Reader { tree, key, depth }).map(|()| true),
            None => Ok(false),
        })
    }
}
