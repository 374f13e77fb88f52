//! The ledger's calls block, and its clients of PostgreSQL and of object storage do not. These threads run the clients.

use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Runtime};

use crate::{Error, Result};

pub(super) type Threads = LazyLock<std::io::Result<Runtime>>;

/// Apart, so that no large write or upload delays the lease.
pub(super) static FOR_LEASE: Threads = LazyLock::new(|| start("tieout-lease", 1));
pub(super) static FOR_POSTGRES: Threads = LazyLock::new(|| start("tieout-ledger", 1));
static FOR_STORAGE: Threads = LazyLock::new(|| start("tieout-storage", 2));

fn start(name: &str, count: usize) -> std::io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(count).thread_name(name).enable_all().build()
}

pub(super) fn wait_on<T: Send + 'static>(
    threads: &Threads,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let threads =
        threads.as_ref().map_err(|error| Error::Unreachable(format!("threads cannot be started: {error}")))?;
    let (sender, answer) = mpsc::channel();
    threads.spawn(async move { sender.send(work.await) });
    answer.recv().unwrap_or_else(|_| Err(Error::Unreachable("a call stopped unexpectedly".into())))
}

/// For work on object storage.
pub(crate) fn wait<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    wait_on(&FOR_STORAGE, work)
}
