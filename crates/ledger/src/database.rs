//! A SQLite database that is written to: one of its own, or the leader's copy of a shared one.

use rusqlite::Connection;

use crate::shared::Link;
use crate::{Error, Result};

pub(crate) struct Database {
    pub connection: Connection,
    pub link: Option<Box<Link>>,
}

impl From<Connection> for Database {
    fn from(connection: Connection) -> Self {
        Self { connection, link: None }
    }
}

impl Database {
    /// After a commit that failed, finds out whether it was made. Until then, reads may lack it.
    pub fn settle(&mut self) -> Result<()> {
        self.link.as_mut().map_or(Ok(()), |link| link.settle(&mut self.connection))
    }

    /// When this returns `Ok`, what `change` wrote is durable. If the commit itself fails, it may or may not have been made.
    pub fn write<T, E: From<Error>>(&mut self, change: impl FnOnce(&Connection) -> Result<T, E>) -> Result<T, E> {
        self.settle()?;
        let transaction = self.connection.transaction().map_err(Error::from)?;
        let outcome = change(&transaction)?;
        match &mut self.link {
            Some(link) => link.commit(transaction)?,
            None => transaction.commit().map_err(Error::from)?,
        }
        Ok(outcome)
    }
}
