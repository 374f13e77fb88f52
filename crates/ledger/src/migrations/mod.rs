//! Numbered migrations. A database's `user_version` is the number of migrations that it has had.
//!
//! Each migration commits together with its number, so a kill at any moment leaves a whole database of some format, and
//! the next start goes on from there. A new database is made by the same steps. A released migration is never edited.
//!
//! `tieout backup` and `tieout audit verify --data` read a folder without migrating it, so their queries must work on
//! every format.

use std::path::Path;

use rusqlite::Connection;

use crate::error::{Error, Result};

/// SQL scripts, of which the first makes format 1.
pub(crate) type Migrations<'a> = &'a [&'a str];

/// For `ledger.sqlite`, whose format is also the data folder's.
pub(crate) const LEDGER: Migrations<'_> = &[
    include_str!("ledger_1.sql"),
    include_str!("ledger_2.sql"),
    include_str!("ledger_3.sql"),
    include_str!("ledger_4.sql"),
];
/// For `failures/catalog.sqlite`.
pub(crate) const CATALOG: Migrations<'_> = &[include_str!("catalog_1.sql")];

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"tieo");

/// The database's format, which is 0 if it is empty. Another program's database, or a newer tieout's, is refused.
pub(crate) fn format_of(connection: &Connection, file: &Path, migrations: Migrations<'_>) -> Result<usize> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) \
                 FROM pragma_application_id, pragma_user_version";
    let header: (i32, i32, i64) =
        connection.query_row(query, [], |row| row.try_into()).map_err(|error| Error::from(error).in_database(file))?;
    match header {
        (0, 0, 0) => Ok(0),
        (APPLICATION_ID, format @ 1.., _) if format as usize <= migrations.len() => Ok(format as usize),
        (APPLICATION_ID, newer @ 1.., _) => Err(Error::Refused(format!(
            "{} has format {newer}, and this tieout reads formats up to {}: upgrade tieout",
            file.display(),
            migrations.len()
        ))),
        _ => Err(Error::Refused(format!("{} was not written by tieout", file.display()))),
    }
}

/// Applies the migrations that the database has not had yet.
pub(crate) fn migrate(connection: &mut Connection, file: &Path, migrations: Migrations<'_>) -> Result<()> {
    for done in format_of(connection, file, migrations)?..migrations.len() {
        let transaction = connection.transaction()?;
        apply(&transaction, &migrations[..=done], done)?;
        transaction.commit()?;
    }
    Ok(())
}

/// Applies all but the first `done`, inside the caller's transaction.
pub(crate) fn apply(transaction: &Connection, migrations: Migrations<'_>, done: usize) -> Result<()> {
    migrations[done..].iter().try_for_each(|script| transaction.execute_batch(script))?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    Ok(transaction.pragma_update(None, "user_version", migrations.len())?)
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    fn format(connection: &Connection) -> usize {
        format_of(connection, Path::new("db"), &[""; 9]).unwrap()
    }

    #[test]
    fn a_migration_that_stops_halfway_leaves_the_format_before_it() {
        let mut connection = Connection::open_in_memory().unwrap();
        let first = "CREATE TABLE t (n); INSERT INTO t VALUES (1);";
        let broken = [first, "UPDATE t SET n = n + 1;", "UPDATE t SET n = n * 10; SELECT no_such_function();"];
        assert!(migrate(&mut connection, Path::new("db"), &broken).is_err());
        assert_eq!(format(&connection), 2);

        migrate(&mut connection, Path::new("db"), &[broken[0], broken[1], "UPDATE t SET n = n * 10;"]).unwrap();
        let n: i64 = connection.query_row("SELECT n FROM t", [], |row| row.get(0)).unwrap();
        assert_eq!((format(&connection), n), (3, 20));
    }

    /// Comments may be improved. Add each new migration's hash here.
    #[test]
    fn a_released_migration_is_never_edited() {
        let hash = |script: &str| {
            let statements = script.lines().filter(|line| !line.starts_with("--")).flat_map(str::split_whitespace);
            hex::encode(&Sha256::digest(statements.collect::<Vec<_>>().join(" "))[..6])
        };
        let hashes = |scripts: &[&str]| scripts.iter().copied().map(hash).collect::<Vec<_>>();
        assert_eq!(hashes(LEDGER), ["61d54cd87cef", "b8cbb4c0282d", "a4fc87d57715", "17db4fd369ed"]);
        assert_eq!(hashes(CATALOG), ["fa247425945c"]);
    }
}
