//! Reads outside systems, and sends them repairs. Each system is one module, which reads its own settings and implements [`Connector`] and
//! [`Pinned`]. `aws`, `location`, `recent`, `shards`, `sql`, `stores` and `stream` are what several of them share.

mod aws;
mod connector;
mod doris;
mod dynamodb;
mod error;
pub mod files;
mod fingerprint;
mod iceberg;
mod kafka;
mod location;
mod meter;
mod mysql;
mod paimon;
mod postgres;
mod recent;
mod session;
mod shards;
mod share;
mod sql;
mod storage;
mod stores;
mod stream;
mod system;
mod tls;
mod web;
mod write;

pub use self::connector::{
    ColumnAccess, Commit, Connector, KeyRequest, Lasting, Pinned, Reach, Replication, Table, TableName,
};
pub use self::error::{Error, Result, blocking};
pub use self::meter::Meter;
pub use self::postgres::PostgresServer;
pub use self::session::{ReadLimits, ReadSession};
pub use self::shards::{Shards, matching_tables};
pub use self::share::{Share, Ticket};
pub use self::storage::Storage;
pub use self::stream::streamed_table;
pub use self::system::{Connection, ConnectionSettings, Misfit, Recognized, System, Systems};
pub use self::tls::Trust;
pub use self::write::{Script, ScriptWriter, Signal, Write};

/// Every system is registered here. `tieout init` offers an address to each in turn, and `files` takes any path.
pub fn systems() -> Systems {
    Systems(vec![
        postgres::SYSTEM,
        mysql::SYSTEM,
        doris::SYSTEM,
        dynamodb::SYSTEM,
        kafka::SYSTEM,
        iceberg::SYSTEM,
        paimon::SYSTEM,
        files::SYSTEM,
    ])
}

#[cfg(test)]
mod tests;
