//! Keeps bodies small. One run of a check is much like the next, so a body is stored as a Zstandard frame whose
//! dictionary is a template: the first body of its shape on the same day.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, params};
use zstd::bulk::{Compressor, Decompressor};

use crate::error::UNPACK_FAULT;
use crate::{Error, Result, Transaction};

const LEVEL: i32 = 3;
const MAX_TEMPLATE_BYTES: usize = 128 << 10;
/// SQLite holds no longer text.
const MAX_BODY_BYTES: u64 = 1_000_000_000;

/// What a row's `template` and `packed` columns hold.
pub(crate) struct Packed {
    pub template: Option<i64>,
    pub value: Value,
}

impl Packed {
    /// For a record that is rare.
    pub fn plain(body: &str) -> Self {
        Self { template: None, value: Value::Text(body.to_owned()) }
    }

    /// For a record that repeats itself more than it does others.
    pub fn alone(body: &str) -> Result<Self> {
        Ok(Self { template: None, value: compress(body, "")? })
    }
}

impl Transaction<'_> {
    /// Bodies that are given the same `shape` should be alike, and a check should have few shapes.
    pub(crate) fn pack(&self, check: &str, shape: &str, body: &str) -> Result<Packed> {
        let day = self.day()?;
        let find = "SELECT template, text FROM templates WHERE segment = ? AND check_name = ? AND shape = ?";
        let (template, text): (i64, String) = match self.rows(find, params![day, check, shape])?.pop() {
            Some(found) => found,
            None => {
                let text = &body[..body.floor_char_boundary(MAX_TEMPLATE_BYTES)];
                self.run("INSERT INTO templates VALUES (NULL, ?, ?, ?, ?)", params![day, check, shape, text])?;
                (self.0.last_insert_rowid(), text.to_owned())
            }
        };
        Ok(Packed { template: Some(template), value: compress(body, &text)? })
    }
}

fn compress(body: &str, template: &str) -> Result<Value> {
    let frame = Compressor::with_dictionary(LEVEL, template.as_bytes()).and_then(|mut compressor| {
        compressor.include_checksum(true)?;
        compressor.compress(body.as_bytes())
    });
    frame.map(Value::Blob).map_err(|error| Error::Unavailable(format!("a record cannot be packed: {error}")))
}

/// `template` is its text, or NULL.
pub(crate) fn unpack(packed: ValueRef<'_>, template: ValueRef<'_>) -> io::Result<String> {
    let bytes = match packed {
        ValueRef::Text(text) => text.to_vec(),
        ValueRef::Blob(frame) => {
            let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten();
            let size = size.filter(|size| *size <= MAX_BODY_BYTES).ok_or(io::Error::other("it has no sound header"))?;
            Decompressor::with_dictionary(template.as_bytes().unwrap_or_default())?.decompress(frame, size as usize)?
        }
        _ => return Err(io::Error::other("it is neither text nor a frame")),
    };
    String::from_utf8(bytes).map_err(io::Error::other)
}

/// SQLite calls `unpack` once for each field that a query takes from a body, so the last answer is kept.
struct Unpacked {
    packed: Vec<u8>,
    template: Vec<u8>,
    body: Arc<str>,
}

/// Adds the SQL function `unpack(packed, template)`, which the views of the schema use.
pub(crate) fn add_function(connection: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    let last: Mutex<Option<Unpacked>> = Mutex::default();
    Ok(connection.create_scalar_function("unpack", 2, flags, move |call| {
        let arguments = [call.get_raw(0), call.get_raw(1)];
        let [packed, template] = arguments.map(|value| value.as_bytes().unwrap_or_default());
        let mut last = last.lock();
        if let Some(last) = last.as_ref().filter(|last| last.packed == packed && last.template == template) {
            return Ok(last.body.clone());
        }
        let body = unpack(arguments[0], arguments[1])
            .map_err(|error| rusqlite::Error::UserFunctionError(format!("{UNPACK_FAULT}: {error}").into()))?;
        let unpacked = Unpacked { packed: packed.to_vec(), template: template.to_vec(), body: body.into() };
        Ok(last.insert(unpacked).body.clone())
    })?)
}
