//! A real PostgreSQL server for the tests of this crate and of the scheduler. It listens only on a socket in its own folder.

#![allow(clippy::unwrap_used, reason = "this is for tests")]

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use opendal_core::Operator;
use tempfile::TempDir;

use super::postgres::PATIENCE;
use super::{Leader, Objects, Postgres, Shared, Standby};

/// PostgreSQL does not run as root.
const NOBODY: u32 = 65_534;
/// The server stops, and its folder goes, when this process ends and so closes the script's input.
const SCRIPT: &str = r#"initdb -D data -U tieout -A trust -E UTF8 --locale=C --no-sync >/dev/null || exit
postgres -D data -k "$PWD" -c listen_addresses= -c fsync=off -c max_connections=300 >log 2>&1 &
read -r _; kill -INT $!; wait; rm -rf "$PWD""#;

static SERVER: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap().keep();
    let debian =
        std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().map(|it| it.unwrap().path().join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(debian.max().into_iter().chain(std::env::split_paths(&path))).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", SCRIPT]).env("PATH", path).current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::null());
    if folder.metadata().unwrap().uid() == 0 {
        std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    let mut server = command.spawn().unwrap();
    for _ in 0..1_200 {
        assert!(server.try_wait().unwrap().is_none(), "PostgreSQL could not be started; `make test` installs it");
        if connect(&folder, "public").session(PATIENCE).query("SELECT 1", vec![]).is_ok() {
            return (folder, server);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    panic!("PostgreSQL did not start; see {}", folder.display())
});

fn connect(folder: &Path, schema: &str) -> Postgres {
    let mut config = tokio_postgres::Config::new();
    config.host_path(folder).user("tieout").dbname("postgres");
    let schema = schema.to_owned();
    Postgres::new(move || {
        let (config, schema) = (config.clone(), schema.clone());
        Box::pin(async move {
            let (client, socket) = config.connect(tokio_postgres::NoTls).await?;
            let socket = tokio::spawn(async { drop(socket.await) });
            client.batch_execute(&format!("CREATE SCHEMA IF NOT EXISTS {schema}; SET search_path = {schema}")).await?;
            Ok((client, socket))
        })
    })
}

/// An empty shared ledger, with a folder for its storage.
pub struct TestLedger {
    pub shared: Shared,
    pub folder: TempDir,
    processes: AtomicUsize,
}

impl Default for TestLedger {
    fn default() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let postgres = connect(&SERVER.0, &format!("ledger_{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        let folder = tempfile::tempdir().unwrap();
        let storage = folder.path().join("storage");
        let store = Operator::new(opendal_service_fs::Fs::default().root(storage.to_str().unwrap())).unwrap();
        let objects = Objects { store, prefix: String::new(), label: "storage".into(), folder: Some(storage) };
        Self { shared: Shared { postgres, objects }, folder, processes: AtomicUsize::new(0) }
    }
}

impl TestLedger {
    /// A process on a new machine.
    pub fn standby(&self) -> Standby {
        let data = self.folder.path().join(self.processes.fetch_add(1, Ordering::Relaxed).to_string());
        let mut standby = Standby::open(self.shared.clone(), &data).unwrap();
        standby.follow().unwrap();
        standby
    }

    /// Ends any lease at once, as PostgreSQL would for a leader that was frozen, and gives it to `standby`.
    pub fn promote(&self, standby: &mut Standby) -> Leader {
        self.execute("UPDATE tieout_lease SET expires_at = '-infinity'");
        standby.try_to_lead("a test", Duration::from_hours(1)).unwrap().unwrap()
    }

    /// A new leader, which has nothing but what PostgreSQL and the storage hold.
    pub fn lead(&self) -> Leader {
        self.promote(&mut self.standby())
    }

    /// Returns how many rows the statement gave.
    pub fn execute(&self, sql: &'static str) -> usize {
        self.shared.postgres.session(PATIENCE).query(sql, vec![]).unwrap().len()
    }
}
