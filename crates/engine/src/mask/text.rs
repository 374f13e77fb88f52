//! Masks in what is not a table: payloads, stored samples and messages.

use std::collections::HashSet;

use serde_json::Value;

use super::{MaskKey, is_hash};

const LEFT_OUT: &str = "…";
const WITHHELD: &str = "(withheld, as it may repeat a payload that cannot be masked)";
/// A shorter value would be found in ordinary words.
const SHORTEST_ECHO: usize = 3;
/// A row has few masked values, and each is searched for in each of its texts.
const MAX_ECHOES: usize = 256;
/// Of JSON inside a string inside JSON.
const MAX_DEPTH: usize = 4;
/// A line number, a port or a year is shorter.
const SHORTEST_HIDDEN_NUMBER: usize = 6;

/// Masks the fields of JSON documents by name. `phoneNumber` and `PHONE_NUMBER` are one name.
#[derive(Clone, Debug)]
pub struct FieldMask {
    names: HashSet<String>,
    key: MaskKey,
}

fn fold(name: &str) -> String {
    name.chars().filter(|c| !matches!(c, '_' | '-' | ' ')).flat_map(char::to_lowercase).collect()
}

/// Values without names cannot be masked by name, so only objects count.
fn records(bytes: &[u8]) -> Option<Value> {
    let value: Value = serde_json::from_slice(bytes).ok()?;
    (value.is_object() || value.as_array()?.iter().all(Value::is_object)).then_some(value)
}

fn each_leaf(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|value| each_leaf(value, visit)),
        Value::Array(items) => items.iter_mut().for_each(|value| each_leaf(value, visit)),
        leaf => visit(leaf),
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn without(echoes: &[String], text: &str) -> String {
    if echoes.len() > MAX_ECHOES {
        return LEFT_OUT.into();
    }
    echoes.iter().fold(text.to_owned(), |text, echo| text.replace(echo, LEFT_OUT))
}

impl FieldMask {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>, key: MaskKey) -> Self {
        Self { names: names.into_iter().map(fold).collect(), key }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn can_parse(payload: &[u8]) -> bool {
        records(payload).is_some()
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.contains(&fold(name))
            || name.contains('.') && name.split('.').any(|part| self.names.contains(&fold(part)))
    }

    pub fn value(&self, text: &str) -> String {
        if is_hash(text) { text.to_owned() } else { self.key.hide(text) }
    }

    /// A stored sample of a row. One that was masked when it was stored comes back as it is.
    pub fn row(&self, json: &str) -> String {
        let Ok(Value::Object(mut fields)) = serde_json::from_str(json) else { return json.to_owned() };
        for (_, value) in fields.iter_mut().filter(|(name, value)| self.has(name) && !value.is_null()) {
            *value = self.value(&plain(value)).into();
        }
        Value::Object(fields).to_string()
    }

    /// A failure's payload, unless it cannot be parsed, and its reason. Each may repeat a masked field's value.
    pub fn failure(&self, payload: Option<&[u8]>, was_dropped: bool, reason: &str) -> (Option<String>, String) {
        let Some(mut document) = payload.and_then(records) else {
            let is_unknown = was_dropped || payload.is_some();
            return (None, if is_unknown { WITHHELD } else { reason }.to_owned());
        };
        let mut echoes = Vec::new();
        self.hide_fields(&mut document, &mut echoes, 0);
        echoes.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        echoes.dedup();
        each_leaf(&mut document, &mut |leaf| match leaf {
            Value::String(text) if !is_hash(text) && !Self::can_parse(text.as_bytes()) => {
                *text = without(&echoes, text)
            }
            Value::Number(number)
                if echoes.contains(&number.to_string()) && plain(leaf).len() >= SHORTEST_HIDDEN_NUMBER =>
            {
                *leaf = LEFT_OUT.into();
            }
            _ => {}
        });
        (Some(document.to_string()), without(&echoes, reason))
    }

    fn hide_fields(&self, value: &mut Value, echoes: &mut Vec<String>, depth: usize) {
        match value {
            Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| match self.has(name) {
                true => self.hide(value, echoes),
                false => self.hide_fields(value, echoes, depth),
            }),
            Value::Array(items) => items.iter_mut().for_each(|value| self.hide_fields(value, echoes, depth)),
            Value::String(text) => match records(text.as_bytes()) {
                Some(mut inner) if depth < MAX_DEPTH => {
                    self.hide_fields(&mut inner, echoes, depth + 1);
                    *text = inner.to_string();
                }
                inner if inner.is_some() || self.assigns_a_field(text) => self.hide(value, echoes),
                _ => {}
            },
            _ => {}
        }
    }

    /// Such as `phone=…`, or JSON that was cut short.
    fn assigns_a_field(&self, text: &str) -> bool {
        let is_in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
        text.match_indices([':', '=']).any(|(at, _)| {
            let before = text[..at].trim_end_matches(['"', '\'', '\\', ' ']);
            before.rsplit(|c| !is_in_name(c)).next().is_some_and(|name| self.has(name))
        })
    }

    fn hide(&self, value: &mut Value, echoes: &mut Vec<String>) {
        if value.is_null() {
            return;
        }
        each_leaf(value, &mut |leaf| {
            let is_telling = |text: &String| text.len() >= SHORTEST_ECHO && (leaf.is_string() || leaf.is_number());
            echoes.extend(Some(plain(leaf).trim().to_owned()).filter(is_telling));
        });
        *value = self.key.hide(&plain(value)).into();
    }
}

/// The first line of a message that may quote any value, without what lies between its first and last quote, and without
/// long numbers. A word in backticks that `is_name` accepts is kept.
pub fn without_values(message: &str, is_name: &dyn Fn(&str) -> bool) -> String {
    let mut quotes = Vec::new();
    let mut at = 0;
    while let Some(found) = message[at..].find(['`', '"', '\'']).map(|offset| at + offset) {
        at = found + 1;
        let name = message[found..].strip_prefix('`').and_then(|rest| Some(rest.split_once('`')?.0));
        let is_apostrophe = message[found..].starts_with('\'') && message[..found].ends_with(char::is_alphabetic);
        match name.filter(|name| quotes.is_empty() && is_name(name)) {
            Some(name) => at += name.len() + 1,
            None if is_apostrophe && quotes.is_empty() => {}
            None => quotes.push(found),
        }
    }
    let unquoted = match quotes[..] {
        [] => message.to_owned(),
        [first, .., last] if quotes.len() % 2 == 0 => format!("{}{LEFT_OUT}{}", &message[..=first], &message[last..]),
        [first, ..] => format!("{}{LEFT_OUT}", &message[..first]),
    };
    let characters: Vec<char> = unquoted.chars().take_while(|c| *c != '\n').collect();
    let run = |run: &[char]| match run[0].is_ascii_digit() && run.len() >= SHORTEST_HIDDEN_NUMBER {
        true => LEFT_OUT.to_owned(),
        false => run.iter().collect(),
    };
    characters.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(run).collect()
}
