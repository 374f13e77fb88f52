//! The types of connection that a configuration can name, and the connections that are made from them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tieout_core::config::{self, Fields};
use tieout_core::repair::RouteName;
use tieout_core::{Rule, Side, SideName, WallTime, unknown_name};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::connector::Connector;
use crate::meter::Meter;
use crate::session::ReadSession;

/// Makes a connector from its settings, with no I/O. It reports each problem through `Fields`. A relative path starts at
/// the folder that it is given.
pub type ReadSettings = fn(&Fields<'_>, &Path) -> Option<Box<dyn Connector>>;

/// A value of a connection's `type`.
#[derive(Clone, Copy)]
pub struct System {
    pub name: &'static str,
    /// The keys that it takes beside `type`, `timeout` and `max_concurrency`. Any other is refused.
    pub settings: &'static [&'static str],
    /// Further keys, which it has in common with other systems.
    pub shared_settings: &'static [&'static str],
    pub read: ReadSettings,
    /// For `tieout init`: whether an address that someone typed, with the table that they named, is of this system.
    pub recognize: fn(&str, Option<&str>) -> Option<Recognized>,
    /// What a rule asks of one side that the system cannot do.
    pub misfits: fn(&Rule, SideName) -> Vec<Misfit>,
    /// Those that it can be the connection of.
    pub repair_routes: &'static [RouteName],
}

/// The side's setting that is at fault, and why.
pub type Misfit = (&'static str, &'static str);

pub(crate) fn needless_index(side: &Side) -> Option<Misfit> {
    side.index.as_ref().map(|_| ("index", "this side's type of connection takes no `index`"))
}

pub(crate) fn needless_types(side: &Side) -> Option<Misfit> {
    (!side.types.is_empty()).then_some(("types", "`types` is for text files; cast a column under `columns`"))
}

pub(crate) fn needless_format(side: &Side) -> Option<Misfit> {
    side.format.map(|_| ("format", "`format` is for a Kafka topic"))
}

pub(crate) fn needless_shards(side: &Side) -> Option<Misfit> {
    (!side.shards.is_empty()).then_some(("shards", "a table of this type of connection cannot be a shard"))
}

impl System {
    pub const fn new(name: &'static str, settings: &'static [&'static str], read: ReadSettings) -> Self {
        Self {
            name,
            settings,
            shared_settings: &[],
            read,
            repair_routes: &[],
            recognize: |_, _| None,
            misfits: |rule, side| {
                [needless_index, needless_types, needless_format]
                    .iter()
                    .filter_map(|ask| ask(rule.side(side)))
                    .collect()
            },
        }
    }
}

/// The one setting of a connection that `tieout init` writes, and the table.
pub struct Recognized {
    pub setting: &'static str,
    /// The setting's value, if it is a folder. Otherwise the value is the address as it was typed.
    pub folder: Option<PathBuf>,
    pub table: Option<String>,
}

/// The systems that this program can read.
#[derive(Clone)]
pub struct Systems(pub(crate) Vec<System>);

impl Systems {
    pub fn with(mut self, system: System) -> Self {
        self.0.push(system);
        self
    }

    pub fn named(&self, name: &str) -> Option<&System> {
        self.0.iter().find(|system| system.name == name)
    }

    /// Reads one entry of `connections`.
    pub fn connection(&self, limits: &config::Connection, fields: Fields<'_>, folder: &Path) -> Option<Connection> {
        let name: String = fields.required("type")?;
        let Some(system) = self.named(&name) else {
            fields.refuse("type", unknown_name("connection type", &name, self.0.iter().map(|system| system.name)));
            return None;
        };
        let fields = fields.only(&[&config::Connection::KEYS, system.settings, system.shared_settings].concat());
        let connection = Connection::new((system.read)(&fields, folder)?, limits.clone());
        Some(connection.made_from(fields.expanded(), folder))
    }

    /// The same connection as another process has. Its customary variables, such as AWS's, are this process's.
    pub fn remake(&self, settings: &ConnectionSettings) -> crate::Result<Connection> {
        let read = |fields: Fields<'_>| self.connection(&config::Connection::default(), fields, &settings.folder);
        Fields::read_alone(&settings.values, &|name| std::env::var(name).ok(), read).map_err(crate::Error::new)
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|system| system.name).collect()
    }

    /// The name of the first system that recognizes `address`.
    pub fn recognize(&self, address: &str, table: Option<&str>) -> Option<(&'static str, Recognized)> {
        self.0.iter().find_map(|system| Some((system.name, (system.recognize)(address, table)?)))
    }
}

/// What a worker needs to make a connection for itself. It holds secrets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ConnectionSettings {
    values: BTreeMap<String, String>,
    folder: PathBuf,
}

/// A connector, and the limits that all of its readers share.
pub struct Connection {
    pub connector: Box<dyn Connector>,
    pub limits: config::Connection,
    /// All that has been read through it.
    pub meter: Arc<Meter>,
    pub settings: ConnectionSettings,
    slots: Arc<Semaphore>,
}

impl Connection {
    pub fn new(connector: Box<dyn Connector>, limits: config::Connection) -> Self {
        let slots = Arc::new(Semaphore::new(limits.max_concurrency));
        Self { connector, meter: Arc::default(), settings: ConnectionSettings::default(), slots, limits }
    }

    pub(crate) fn made_from(self, values: BTreeMap<String, String>, folder: &Path) -> Self {
        let folder = std::path::absolute(Path::new(".").join(folder)).unwrap_or_else(|_| folder.to_owned());
        Self { settings: ConnectionSettings { values, folder }, ..self }
    }

    pub fn session(&self, now: WallTime, deadline: Instant) -> ReadSession {
        ReadSession::new(now, deadline, self.meter.clone(), self.slots.clone())
    }
}
