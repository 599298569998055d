//! Goes through an object, and judges each value by where it stands.

use std::{collections::BTreeMap, ops::Range};

use wakeline_json::{Content, Tree};

use crate::{
    MARKER, Rules,
    credential_names::{Kind, Place, classify, is_descriptive},
    password_flags::{Program, secret_in_argument},
    secret_or_plain::{is_random, is_secret, is_wordlike, secret_start},
    text_scan::{Context, find_secrets, is_value_key},
    user_and_header_lists::listed_secrets,
    variable_references::Variables,
};

/// An event could not be filed without these fields of `metadata`, so not even a configured path blanks them.
const IDENTITY: [&str; 4] = ["name", "namespace", "uid", "resourceVersion"];

/// The keys of a server's metadata by which a worker pool knows it.
const POOL_KEYS: [&str; 4] = ["wakeline-pool", "wakeline-pool-uid", "wakeline-pool-serial", "wakeline-pool-revision"];

/// In the address of Wakeline's own admission webhook, its token follows this.
const ADMISSION_PATH: &str = "/admission/token/";

/// The secret parts of each value that has any, by its index in the tree. A number or a boolean has no parts.
pub type Findings = BTreeMap<usize, Vec<Range<usize>>>;

pub struct Walk<'t, 'a> {
    tree: &'t Tree<'a>,
    rules: &'t Rules,
    pub findings: Findings,
    /// The texts in which a copy of a secret is to be redacted too.
    pub texts: Vec<Text>,
    /// The secret parts of each key that has any.
    pub keys: Vec<(usize, Vec<Range<usize>>)>,
    /// Those of the container that is being read.
    variables: Option<Variables<'t, 'a>>,
}

/// What is known of a value from where it stands.
#[derive(Clone, Copy)]
struct Position<'t> {
    name: &'t str,
    section: Section,
    kind: Option<Kind>,
    /// The argument before it, if it is one.
    previous: &'t str,
    context: Context,
}

pub struct Text {
    pub index: usize,
    pub is_annotation: bool,
}

/// What kind of map or list a value is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Root,
    Metadata,
    Fields,
    Labels,
    Annotations,
    /// Keys that people choose: variables, and the data of a ConfigMap.
    Settings,
}

impl<'t, 'a> Walk<'t, 'a> {
    pub fn through(tree: &'t Tree<'a>, rules: &'t Rules) -> Self {
        let texts = Vec::with_capacity(tree.nodes().len());
        let mut walk = Self { tree, rules, findings: Findings::new(), texts, keys: Vec::new(), variables: None };
        walk.map(0, Section::Root, None);
        rules.paths.iter().for_each(|path| walk.follow(0, path));
        if !rules.paths.is_empty() {
            let metadata = tree.child(0, "metadata").filter(|_| !rules.metadata_is_free_form);
            let identity = IDENTITY.map(|key| tree.child(metadata?, key));
            for index in identity.into_iter().chain([tree.child(0, "apiVersion"), tree.child(0, "kind")]).flatten() {
                walk.findings.remove(&index);
            }
        }
        walk
    }

    fn follow(&mut self, index: usize, steps: &[String]) {
        let Some((wanted, rest)) = steps.split_first() else { return self.blank(index) };
        let tree = self.tree;
        let position = wanted.parse::<usize>().ok();
        for (at, child) in tree.children(index).enumerate() {
            let is_named = if tree.is_list(index) { position == Some(at) } else { tree[child].key == *wanted };
            if wanted == "*" || is_named {
                self.follow(child, rest);
            } else if tree.is_list(index) && position.is_none() {
                // `containers.args` means the args of each container.
                self.follow(child, steps);
            }
        }
    }

    /// Every value in it.
    fn blank(&mut self, index: usize) {
        for index in index..self.tree[index].end {
            match &self.tree[index].value {
                Content::Text(text) if !text.is_empty() => self.note(index, 0..text.len()),
                Content::Number(_) | Content::Bool(_) => drop(self.findings.entry(index).or_default()),
                _ => {}
            }
        }
    }

    fn note(&mut self, index: usize, part: Range<usize>) {
        self.findings.entry(index).or_default().push(part);
    }

    /// `outer` is what the map's own name suggests.
    fn map(&mut self, index: usize, section: Section, outer: Option<Kind>) {
        let tree = self.tree;
        let is_fields = matches!(section, Section::Root | Section::Metadata | Section::Fields);
        let is_manifest = is_fields && tree.child_text(index, "kind") == Some("Secret");
        let variable = tree.child(index, "value").and_then(|_| variable_name(tree, index));
        let env = tree.child(index, "env").filter(|env| self.rules.env && tree.is_list(*env));
        let outer_variables = env.map(|env| self.variables.replace(Variables::new(tree, env)));
        for child in tree.children(index) {
            let node = &tree[child];
            let key = &*node.key;
            let is_collection = matches!(node.value, Content::List | Content::Map);
            let is_of_pool = self.rules.metadata_is_free_form && POOL_KEYS.contains(&key);
            if is_of_pool || is_exempt(section, key, is_collection) || (!self.rules.env && is_collection && is_env(key))
            {
                continue;
            }
            if self.note_secret_key(child) {
                continue;
            }
            let (name, section) = match variable {
                Some(name) if key == "value" => (name, Section::Settings),
                _ => (key, section),
            };
            let kind = match key {
                "data" | "stringData" if is_manifest => Some(Kind::Protected),
                _ => kind_of(name, section).or_else(|| inherited(outer?, &tree[index].key, key)),
            };
            match node.value {
                _ if kind == Some(Kind::Protected) => self.blank(child),
                Content::Map => self.map(child, self.section_of(key, section), kind),
                Content::List => self.list(child, index, kind),
                _ => {
                    let kind = kind.filter(|_| !(is_fields && is_key_reference(tree, index, child)));
                    self.scalar(child, Position { name, section, kind, previous: "", context: Context::default() });
                }
            }
        }
        if let Some(outer) = outer_variables {
            self.variables = outer;
        }
    }

    /// True for a key that is a token, or an address with a password. Its value goes too, so that it is listed as redacted.
    fn note_secret_key(&mut self, index: usize) -> bool {
        let key = &*self.tree[index].key;
        let may_be_secret = key.len() >= 12 && key.bytes().any(|byte| byte.is_ascii_digit() || byte == b'@');
        let parts = if may_be_secret { find_secrets(key, Context::default()) } else { Vec::new() };
        if parts.is_empty() {
            return false;
        }
        self.keys.push((index, parts));
        self.note(index, 0..self.tree.text(index).map_or(0, str::len));
        true
    }

    fn section_of(&self, key: &str, parent: Section) -> Section {
        match key {
            "metadata" if self.rules.metadata_is_free_form => Section::Settings,
            "metadata" => Section::Metadata,
            "labels" => Section::Labels,
            "annotations" | "podAnnotations" => Section::Annotations,
            "data" | "binaryData" if parent == Section::Root => Section::Settings,
            _ if is_env(key) => Section::Settings,
            _ => Section::Fields,
        }
    }

    fn list(&mut self, index: usize, parent: usize, kind: Option<Kind>) {
        let tree = self.tree;
        let key = &*tree[index].key;
        let (mut program, mut previous) = if key == "args" { command_of(tree, parent) } else { (None, "") };
        for item in tree.children(index) {
            let context = Context { is_argument: true, program, decodings: 0 };
            match &tree[item].value {
                Content::Map => self.map(item, Section::Fields, kind),
                Content::List => self.list(item, index, kind),
                _ => self.scalar(item, Position { name: key, section: Section::Fields, kind, previous, context }),
            }
            if let Some(argument) = tree.text(item) {
                program = Program::after(program, argument);
                previous = argument;
            }
        }
    }

    fn scalar(&mut self, index: usize, position: Position<'_>) {
        let Position { name, section, kind, .. } = position;
        let text = match &self.tree[index].value {
            Content::Text(text) if !text.is_empty() => &**text,
            Content::Number(number)
                if kind == Some(Kind::Password) && is_secret(Kind::Password, &number.to_string()) =>
            {
                return self.blank(index);
            }
            _ => return,
        };
        let parts = position.secrets_in(text);
        let is_all_secret = parts.contains(&(0..text.len()));
        parts.into_iter().for_each(|part| self.note(index, part));
        let used =
            self.variables.as_ref().map(|variables| variables.used_as_secrets(text, |text| position.secrets_in(text)));
        used.into_iter().flatten().for_each(|variable| self.blank(variable));
        let is_name = section == Section::Labels || (section != Section::Settings && is_name_field(name));
        if !is_name && !is_all_secret {
            self.texts.push(Text { index, is_annotation: section == Section::Annotations });
        }
    }
}

impl Position<'_> {
    fn secrets_in(self, text: &str) -> Vec<Range<usize>> {
        let Self { name, section, kind, previous, context } = self;
        let argument = context.is_argument.then(|| secret_in_argument(context.program, previous, text)).flatten();
        // Selectors match on labels, so one that reads as a name stays.
        let kind = kind.filter(|kind| section != Section::Labels || *kind == Kind::Password || !is_wordlike(text));
        let is_unnamed_secret =
            || (section == Section::Settings || name == "key") && is_random(text) && !is_descriptive(name);
        let named = kind.and_then(|kind| secret_start(kind, text)).or(is_unnamed_secret().then_some(0));
        let mut parts = if named.is_none() { find_secrets(text, context) } else { Vec::new() };
        if named.is_none() && section == Section::Settings {
            parts.extend(listed_secrets(name, text));
        }
        let in_path = matches!(name, "url" | "path").then(|| Some(text.find(ADMISSION_PATH)? + ADMISSION_PATH.len()));
        let in_path = in_path.flatten().filter(|start| ![MARKER, ""].contains(&&text[*start..]));
        parts.extend(argument.into_iter().chain(named).chain(in_path).map(|start| start..text.len()));
        parts
    }
}

/// What identifies an object, ties it to others or places it, and the schema of a CRD.
fn is_exempt(section: Section, key: &str, is_collection: bool) -> bool {
    match (section, key) {
        (Section::Labels | Section::Annotations, _) => key.starts_with("wakeline.io/"),
        (Section::Root, "apiVersion" | "kind" | "id" | "project_id") => !is_collection,
        (Section::Metadata, "name" | "generateName" | "namespace" | "uid" | "resourceVersion") => true,
        (Section::Metadata, "creationTimestamp" | "ownerReferences" | "finalizers") => true,
        (_, "selector" | "nodeSelector" | "matchLabels" | "matchExpressions" | "affinity") => is_collection,
        (_, "tolerations" | "taints" | "topologySpreadConstraints" | "involvedObject" | "regarding") => is_collection,
        (_, "openAPIV3Schema") => is_collection,
        _ => false,
    }
}

fn is_env(key: &str) -> bool {
    matches!(key, "env" | "envs" | "envVars" | "environment" | "mattermostEnv") || key.starts_with("extraEnv")
}

fn is_name_field(key: &str) -> bool {
    matches!(key, "name" | "namespace" | "uid" | "kind" | "key" | "image" | "imageID") || key.ends_with("Name")
}

/// The name in a pair such as `{"name": "DB_PASSWORD", "value": "S"}`.
fn variable_name<'t>(tree: &'t Tree<'_>, map: usize) -> Option<&'t str> {
    tree.child_text(map, "name").or_else(|| tree.child_text(map, "key"))
}

fn kind_of(name: &str, section: Section) -> Option<Kind> {
    match section {
        Section::Settings if name.ends_with("COMMUNITY") => Some(Kind::Possible),
        Section::Settings => classify(name, Place::Setting),
        // The commonest fields that would pass the prefilter.
        _ if matches!(name, "path" | "mountPath" | "fieldPath" | "secretName" | "key") => None,
        _ => classify(name, Place::Field),
    }
}

/// What `password: {value: S}` and `apiKeys: {shop: S}` say of a member.
fn inherited(outer: Kind, outer_name: &str, key: &str) -> Option<Kind> {
    let is_credential = matches!(outer, Kind::Password | Kind::Token | Kind::Authorization | Kind::SecretOrName);
    match key {
        _ if is_value_key(key) => Some(outer),
        "key" if matches!(outer_name, "auth" | "credential" | "credentials") => Some(Kind::Possible),
        _ if !is_credential || !outer_name.ends_with(['s', 'S']) || key == "key" || is_descriptive(key) => None,
        _ if outer == Kind::Password => Some(outer),
        _ => Some(Kind::Possible),
    }
}

/// Whether a field such as `secretKey` says which key of a Secret to read.
fn is_key_reference(tree: &Tree<'_>, map: usize, field: usize) -> bool {
    let key = &*tree[field].key;
    let Some(value) = tree.text(field).filter(|value| key.ends_with("Key") && is_wordlike(value)) else { return false };
    let names_secret = |sibling: usize| {
        let key = &*tree[sibling].key;
        matches!(key, "name" | "remoteRef" | "existingSecret") || key.ends_with("ecretName")
    };
    tree.children(map).take(16).any(names_secret) || classify(value, Place::Field).is_some_and(|_| value.len() < 24)
}

/// What comes before a container's `args`: the program of its command or else of its image, and the last argument.
fn command_of<'t>(tree: &'t Tree<'_>, container: usize) -> (Option<Program>, &'t str) {
    let Some(command) = tree.child(container, "command") else {
        return (tree.child_text(container, "image").and_then(Program::at_end_of), "");
    };
    let arguments = tree.children(command).filter_map(|item| tree.text(item));
    arguments.fold((None, ""), |(program, _), argument| (Program::after(program, argument), argument))
}
