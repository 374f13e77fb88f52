//! Strict reading of a YAML map. Problems are collected, so that one pass reports them all.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use sha2::{Digest, Sha256};

use super::yaml::{Entry, Node, Value};
use super::{Position, Problem};

pub struct Reading<'a> {
    pub environment: &'a dyn Fn(&str) -> Option<String>,
    /// While this is set, a value whose variable is not set is passed over.
    pub skips_unset: Cell<bool>,
    pub problems: RefCell<Vec<Problem>>,
    /// By dotted path, such as `checks.payments.compare.amount`.
    pub positions: RefCell<BTreeMap<String, Position>>,
}

impl Reading<'_> {
    pub fn refuse(&self, at: Position, message: impl Into<String>) {
        self.problems.borrow_mut().push(Problem::new(at, message));
    }

    fn text(&self, node: &Node, name: &str) -> Option<String> {
        let outcome = match &node.value {
            Value::Text(text) => self.expand(text).transpose()?,
            Value::Null => Err(format!("`{name}` has no value")),
            _ => Err(format!("`{name}` takes one value, not a list or a map")),
        };
        outcome
            .and_then(|text| if text.trim().is_empty() { Err(format!("`{name}` is empty")) } else { Ok(text) })
            .map_err(|message| self.refuse(node.at, message))
            .ok()
    }

    fn parse<T: FromStr<Err: Display>>(&self, node: &Node, name: &str) -> Option<T> {
        let text = self.text(node, name)?;
        let refuse = |error: T::Err| match &node.value {
            // What came from the environment may be a secret, so the message shows the variable instead.
            Value::Text(written) => error.to_string().replace(&text, written),
            _ => error.to_string(),
        };
        text.parse().map_err(|error| self.refuse(node.at, format!("{name}: {}", refuse(error)))).ok()
    }

    fn expand(&self, text: &str) -> Result<Option<String>, String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded += &format!("{before}${{");
                rest = after;
                continue;
            }
            let (variable, after) = after
                .split_once('}')
                .filter(|(name, _)| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
                .ok_or(
                    "`${` must be followed by a variable's name and `}`; write `$${` for the characters themselves",
                )?;
            let value = match (self.environment)(variable) {
                Some(value) => value,
                None if self.skips_unset.get() => return Ok(None),
                None => return Err(format!("the environment variable {variable} is not set")),
            };
            expanded += before;
            expanded += &value;
            rest = after;
        }
        Ok(Some(expanded + rest))
    }
}

/// One map of the file. A method that finds a problem reports it and returns `None`, and the reading goes on.
pub struct Fields<'a> {
    reading: &'a Reading<'a>,
    at: Position,
    path: String,
    entries: &'a [Entry],
}

impl<'a> Fields<'a> {
    pub(super) fn root(reading: &'a Reading<'a>, node: &'a Node) -> Self {
        Self::new(reading, String::new(), node.at, node)
    }

    fn new(reading: &'a Reading<'a>, path: String, at: Position, node: &'a Node) -> Self {
        let entries = match &node.value {
            Value::Map(entries) => entries.as_slice(),
            Value::Null => &[],
            _ => {
                let name = if path.is_empty() { "the file" } else { path.trim_end_matches('.') };
                reading.refuse(node.at, format!("{name} must be a map of keys and values"));
                &[]
            }
        };
        reading.positions.borrow_mut().extend(entries.iter().map(|entry| (format!("{path}{}", entry.name), entry.at)));
        Self { reading, at, path, entries }
    }

    /// Refuses every key that is not in `names`.
    pub fn only(self, names: &[&str]) -> Self {
        for entry in self.entries.iter().filter(|entry| !names.contains(&entry.name.as_str())) {
            self.reading.refuse(entry.at, crate::unknown_name("key", &entry.name, names.iter().copied()));
        }
        self
    }

    fn entry(&self, name: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| entry.name == name)
    }

    /// An environment variable, for a setting that has a customary one.
    pub fn environment(&self, variable: &str) -> Option<String> {
        (self.reading.environment)(variable)
    }

    /// Each key that has one value, with its variables filled in.
    pub fn expanded(&self) -> BTreeMap<String, String> {
        let expand = |entry: &Entry| match &entry.node.value {
            Value::Text(text) => Some((entry.name.clone(), self.reading.expand(text).ok()??)),
            _ => None,
        };
        self.entries.iter().filter_map(expand).collect()
    }

    /// Reads settings that come from no file, and have no variables in them. The error lists every problem.
    pub fn read_alone<T>(
        settings: &BTreeMap<String, String>,
        environment: &dyn Fn(&str) -> Option<String>,
        read: impl FnOnce(Fields<'_>) -> Option<T>,
    ) -> Result<T, String> {
        let at = Position { document: 0, line: 1, column: 1 };
        let entry = |(name, text): (&String, &String)| Entry {
            name: name.clone(),
            at,
            node: Node { at, value: Value::Text(text.replace("${", "$${")) },
        };
        let map = Node { at, value: Value::Map(settings.iter().map(entry).collect()) };
        let (skips_unset, problems, positions) = Default::default();
        let reading = Reading { environment, skips_unset, problems, positions };
        let outcome = read(Fields::new(&reading, "it.".into(), at, &map));
        let problems: Vec<_> = reading.problems.take().into_iter().map(|problem| problem.message).collect();
        outcome.filter(|_| problems.is_empty()).ok_or_else(|| problems.join("; "))
    }

    /// A hash of the keys and values as they are written, wherever in the file they stand.
    pub(super) fn hash(&self) -> [u8; 32] {
        fn add(entries: &[Entry], hasher: &mut Sha256) {
            for entry in entries {
                hasher.update(format!("{:?}", entry.name));
                add_value(&entry.node.value, hasher);
            }
        }
        fn add_value(value: &Value, hasher: &mut Sha256) {
            match value {
                Value::Null => {}
                Value::Text(text) => hasher.update(format!("{text:?}")),
                Value::List(nodes) => nodes.iter().for_each(|node| add_value(&node.value, hasher)),
                Value::Map(entries) => add(entries, hasher),
            }
            hasher.update(";");
        }
        let mut hasher = Sha256::new();
        add(self.entries, &mut hasher);
        hasher.finalize().into()
    }

    pub(super) fn is_list(&self, name: &str) -> bool {
        self.entry(name).is_some_and(|entry| matches!(entry.node.value, Value::List(_)))
    }

    pub(super) fn is_map(&self, name: &str) -> bool {
        self.entry(name).is_some_and(|entry| matches!(entry.node.value, Value::Map(_)))
    }

    pub(super) fn is_blank(&self, name: &str) -> bool {
        self.entry(name).is_some_and(|entry| matches!(entry.node.value, Value::Null))
    }

    pub(super) fn position(&self) -> Position {
        self.at
    }

    pub fn has(&self, name: &str) -> bool {
        self.entry(name).is_some()
    }

    /// Reports a problem at the key `name`, or at this map if it has no such key.
    pub fn refuse(&self, name: &str, message: impl Into<String>) {
        self.reading.refuse(self.entry(name).map_or(self.at, |entry| entry.at), message);
    }

    pub fn require(&self, name: &str) {
        if !self.has(name) {
            let owner = self.path.trim_end_matches('.');
            self.refuse(name, format!("{} needs `{name}`", if owner.is_empty() { "the file" } else { owner }));
        }
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Option<T> {
        self.reading.parse(&self.entry(name)?.node, name)
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Option<T> {
        self.require(name);
        self.optional(name)
    }

    /// The items of a list; one value alone is a list of one.
    fn items(&self, name: &str) -> Option<&'a [Node]> {
        let node = &self.entry(name)?.node;
        Some(if let Value::List(nodes) = &node.value { nodes.as_slice() } else { std::slice::from_ref(node) })
    }

    /// A list of values that may be secrets, so no problem quotes one.
    pub fn values<T: FromStr<Err: Display>>(&self, name: &str) -> Option<Vec<T>> {
        Some(self.items(name)?.iter().filter_map(|node| self.reading.parse(node, name)).collect())
    }

    /// A list of names.
    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        let mut items: Vec<String> = Vec::new();
        for node in self.items(name)? {
            let Some(item) = self.reading.text(node, name) else { continue };
            if items.contains(&item) {
                self.reading.refuse(node.at, format!("`{item}` is listed twice"));
            }
            self.reading.positions.borrow_mut().insert(format!("{}{name}.{item}", self.path), node.at);
            items.push(item);
        }
        Some(items)
    }

    pub fn sorted_list(&self, name: &str) -> Option<Vec<String>> {
        let mut items = self.list(name)?;
        items.sort();
        Some(items)
    }

    pub fn child(&self, name: &str) -> Option<Self> {
        let entry = self.entry(name)?;
        Some(Self::new(self.reading, format!("{}{name}.", self.path), entry.at, &entry.node))
    }

    /// A list of maps.
    pub(super) fn children(&self, name: &str) -> Vec<Self> {
        let child = |(index, node): (usize, &'a Node)| {
            Self::new(self.reading, format!("{}{name}[{index}].", self.path), node.at, node)
        };
        self.items(name).unwrap_or_default().iter().enumerate().map(child).collect()
    }

    /// A map whose keys are the user's own names, each read by `read`.
    pub fn named<T>(&self, name: &str, mut read: impl FnMut(&Self, &str) -> Option<T>) -> BTreeMap<String, T> {
        let Some(map) = self.child(name) else { return BTreeMap::new() };
        map.entries.iter().filter_map(|entry| Some((entry.name.clone(), read(&map, &entry.name)?))).collect()
    }

    pub fn names(&self, name: &str) -> Vec<&'a str> {
        match self.entry(name).map(|entry| &entry.node.value) {
            Some(Value::Map(entries)) => entries.iter().map(|entry| entry.name.as_str()).collect(),
            _ => Vec::new(),
        }
    }
}
