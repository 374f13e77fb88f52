//! The files of a shared ledger, in object storage or a shared folder. No name is ever given other contents.

use std::path::{Path, PathBuf};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use opendal_core::{Buffer, ErrorKind, Operator};
use tieout_core::WallTime;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::store::create_private;
use crate::{Error, Result};

const PIECE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Objects {
    pub store: Operator,
    /// Begins every key. Unless it is empty, it ends in a slash.
    pub prefix: String,
    /// Where it is, with no secret.
    pub label: String,
    /// If it is a folder, which one.
    pub folder: Option<PathBuf>,
}

pub struct Listed {
    pub name: String,
    pub written_at: Option<WallTime>,
}

impl Objects {
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// The whole error quotes the response, whose headers can hold a token.
    fn fault(&self, name: &str) -> impl Fn(opendal_core::Error) -> Error + use<> {
        let place = format!("{}/{name}", self.label);
        move |error| match error.kind() {
            ErrorKind::NotFound => Error::damaged(Path::new(&place), "it is missing"),
            kind => Error::Unreachable(format!("the storage could not be used: {place}: {kind}: {}", error.message())),
        }
    }

    /// A file system has the file on disk by now, but perhaps not its name.
    async fn sync_folders(&self, name: &str) -> Result<()> {
        let Some(root) = &self.folder else { return Ok(()) };
        for folder in Path::new(name).ancestors().skip(1).map(|folder| root.join(folder)) {
            let syncing = async { tokio::fs::File::open(&folder).await?.sync_all().await };
            syncing.await.map_err(|error| Error::Unreachable(format!("{}: {error}", folder.display())))?;
        }
        Ok(())
    }

    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.store.write(&self.key(name), bytes).await.map_err(self.fault(name))?;
        self.sync_folders(name).await
    }

    pub async fn put_file(&self, name: &str, path: &Path) -> Result<()> {
        let mut file = tokio::fs::File::open(path).await.map_err(Error::io(path))?;
        let mut writer = self.store.writer(&self.key(name)).await.map_err(self.fault(name))?;
        loop {
            let mut piece = Vec::new();
            if (&mut file).take(PIECE_BYTES).read_to_end(&mut piece).await.map_err(Error::io(path))? == 0 {
                break;
            }
            writer.write(piece).await.map_err(self.fault(name))?;
        }
        writer.close().await.map_err(self.fault(name))?;
        self.sync_folders(name).await
    }

    /// Without reading it, which not every store can do.
    pub async fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.store.copy(&self.key(from), &self.key(to)).await.map_err(self.fault(from))?;
        self.sync_folders(to).await?;
        let Some(copy) = self.folder.as_ref().map(|folder| folder.join(to)) else { return Ok(()) };
        async { tokio::fs::File::open(&copy).await?.sync_all().await }.await.map_err(Error::io(&copy))
    }

    /// For a small object. `None` if there is none.
    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match self.store.read(&self.key(name)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(bytes.map_err(self.fault(name))?.to_vec())),
        }
    }

    /// The first `length` bytes of an object, a piece at a time.
    pub fn pieces<'a>(&'a self, name: &'a str, length: u64) -> BoxStream<'a, Result<Buffer>> {
        let read = move |start: u64| async move {
            let range = start..length.min(start + PIECE_BYTES);
            self.store.read_with(&self.key(name)).range(range).await.map_err(self.fault(name))
        };
        futures::stream::iter((0..length).step_by(PIECE_BYTES as usize)).then(read).boxed()
    }

    /// The file appears only once it is whole.
    pub async fn get_file(&self, name: &str, length: u64, path: &Path) -> Result<()> {
        let folder = path.parent().unwrap_or(path);
        create_private(folder)?;
        let (file, partial) = tempfile::NamedTempFile::new_in(folder).map_err(Error::io(folder))?.into_parts();
        let (mut file, mut pieces) = (tokio::fs::File::from_std(file), self.pieces(name, length));
        while let Some(mut piece) = pieces.try_next().await? {
            file.write_all_buf(&mut piece).await.map_err(Error::io(path))?;
        }
        file.flush().await.map_err(Error::io(path))?;
        partial.persist(path).map_err(|refusal| Error::io(path)(refusal.error))
    }

    /// What is directly in `folder`, which ends in a slash. So does the name of each folder in it.
    pub async fn list(&self, folder: &str) -> Result<BoxStream<'static, Result<Listed>>> {
        let (prefix, own) = (self.prefix.len(), folder.to_owned());
        let entries = self.store.lister(&self.key(folder)).await.map_err(self.fault(folder))?;
        let listed = entries.map_err(self.fault(folder)).map_ok(move |entry| Listed {
            name: entry.path().get(prefix..).unwrap_or_default().to_owned(),
            written_at: entry.metadata().last_modified().map(|time| WallTime(time.into_inner().as_microsecond())),
        });
        Ok(listed.try_filter(move |entry| std::future::ready(entry.name != own)).boxed())
    }

    /// Whether it has a file or a folder of one of these names.
    pub(super) async fn has_any_of(&self, names: &[&str]) -> Result<bool> {
        let is_named = |entry: Listed| std::future::ready(names.contains(&entry.name.trim_end_matches('/')));
        self.list("").await?.try_any(is_named).await
    }

    /// For a worker, which would otherwise write into an empty folder where a shared one was not mounted.
    pub async fn check_in_use(&self) -> Result<()> {
        let unused = || Error::Refused(format!("{} is not the ledger's storage on this machine", self.label));
        self.get(super::OWNER).await?.map(drop).ok_or_else(unused)
    }

    /// A name that ends in a slash stands for all below it.
    pub async fn remove(&self, name: &str) -> Result<()> {
        self.store.delete_with(&self.key(name)).recursive(name.ends_with('/')).await.map_err(self.fault(name))
    }
}
