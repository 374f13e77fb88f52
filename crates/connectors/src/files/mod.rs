//! Parquet, CSV and JSON Lines files: one file, a folder, or a glob.

mod formats;
mod handle;
mod objects;
mod parquet;
mod shares;
pub(crate) mod text;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tieout_core::Side;
use tieout_core::config::{self, Fields};
use tieout_core::meaning::ColumnUse;
use tieout_core::spelling::Locale;
use tieout_core::summary::counted;

pub(crate) use self::handle::DataFile;
use self::parquet::parquet_table;
pub use self::shares::open_objects;
pub use self::text::{Encoding, TextOptions};
use crate::location::Location;
use crate::system::{needless_format, needless_index};
use crate::{
    Connection, Connector, Error, Pinned, ReadLimits, ReadSession, Recognized, Result, Share, System, Table, Ticket,
    blocking, stores,
};

const MAX_FILES: usize = 100_000;
/// Tried in turn after a table's name.
const EXTENSIONS: [&str; 4] = ["", ".parquet", ".csv", ".jsonl"];
const MAX_DEPTH: usize = 16;
/// Up to this many files are held open, so that replacing one does not disturb a run.
const MAX_OPEN_FILES: usize = 64;

pub(crate) const SYSTEM: System = System {
    shared_settings: stores::SETTINGS,
    recognize,
    misfits: |rule, side| [needless_index, needless_format].iter().filter_map(|ask| ask(rule.side(side))).collect(),
    ..System::new("files", &["path", "decimal_mark", "date_order", "encoding", "null_values"], read_settings)
};

fn read_settings(fields: &Fields<'_>, folder: &Path) -> Option<Box<dyn Connector>> {
    let locale = Locale { decimal_mark: fields.optional("decimal_mark"), date_order: fields.optional("date_order") };
    let options = TextOptions {
        locale,
        encoding: fields.optional("encoding"),
        null_values: fields.list("null_values").unwrap_or_default(),
    };
    Some(Box::new(Folder { location: Location::read(fields, "path", folder)?, options }))
}

/// With no table named, the last part of the path is the table; of a glob, all from the part with the first wildcard.
fn recognize(address: &str, table: Option<&str>) -> Option<Recognized> {
    if address.contains("://") {
        return None;
    }
    let (folder, table) = table.map(|table| (address, table)).unwrap_or_else(|| {
        let path = address.trim_end_matches('/');
        let before_wildcards = &path[..path.find(['*', '?', '[']).unwrap_or(path.len())];
        path.split_at(before_wildcards.rfind('/').map_or(0, |slash| slash + 1))
    });
    Some(Recognized { setting: "path", folder: Some(folder.into()), table: Some(table.to_owned()) })
}

/// A connector to a local folder, for a command that has no configuration.
pub fn in_folder(folder: &Path, options: TextOptions) -> Box<dyn Connector> {
    Box::new(Folder { location: Location::Local(folder.to_owned()), options })
}

/// A connection to the working folder, for a command that has no configuration.
pub fn here(options: TextOptions, limits: config::Connection) -> Connection {
    let settings = [("type", SYSTEM.name), ("path", ".")].map(|(name, value)| (name.to_owned(), value.to_owned()));
    Connection::new(in_folder(Path::new(""), options), limits).made_from(settings.into(), Path::new(""))
}

/// Local Parquet files as one table. This blocks.
pub fn open_parquet(paths: Vec<PathBuf>) -> Result<Table> {
    parquet_table(paths.into_iter().map(|path| DataFile::pin(path, Vec::new(), false)).collect::<Result<_>>()?)
}

struct Folder {
    location: Location,
    options: TextOptions,
}

#[async_trait]
impl Connector for Folder {
    async fn pin(&self, table: &str, session: &mut ReadSession) -> Result<Box<dyn Pinned>> {
        Ok(Box::new(Files::list(&self.location, table, self.options.clone(), &session.limits).await?))
    }

    async fn share(&self, _: &str, ticket: &str, share: Share, _: &mut ReadSession) -> Result<Table> {
        shares::read(self.location.clone(), ticket, share).await
    }
}

#[derive(Clone)]
struct Files {
    /// The number of files, and a hash of what identifies each one's contents.
    label: String,
    files: Vec<DataFile>,
    options: TextOptions,
    notes: Arc<Mutex<Vec<String>>>,
}

impl Files {
    async fn list(location: &Location, table: &str, options: TextOptions, limits: &ReadLimits) -> Result<Self> {
        let mut files = match location.clone() {
            Location::Local(folder) => {
                let table = table.to_owned();
                blocking(move || local_files(&folder, &table)).await?
            }
            Location::Remote { stores, url } => objects::list(&stores, &url, table).await?,
        };
        files.iter_mut().for_each(|file| file.meter = limits.meter.clone());
        files.sort_by(|a, b| a.path.cmp(&b.path));
        let mut hasher = Sha256::new_with_prefix(format!("{options:?}"));
        files.iter().for_each(|file| hasher.update(file.identity(limits.started_at)));
        let label = format!("{} {}", counted(files.len() as u64, "file"), hex::encode(&hasher.finalize()[..8]));
        Ok(Self { label, files, options, notes: Arc::default() })
    }

    fn into_table(self, used: &ColumnUse) -> Result<Table> {
        let mut parquet = Vec::new();
        let mut others = Vec::new();
        for file in self.files {
            let is_parquet = file.has_extension(&["parquet", "pq"]) || file.starts_with(b"PAR1")?;
            if is_parquet { parquet.push(file) } else { others.push(file) }
        }
        match (parquet.first(), others.first()) {
            (Some(one), Some(other)) => Err(Error::new(format!(
                "{} is Parquet and {} is not; name the table's files with a glob, such as *.parquet",
                one.path.display(),
                other.path.display()
            ))),
            (Some(_), None) => parquet_table(parquet),
            (None, _) => {
                let (table, notes) = text::table(others, &self.options, used, false)?;
                *self.notes.lock() = notes;
                Ok(table)
            }
        }
    }
}

#[async_trait]
impl Pinned for Files {
    fn label(&self) -> String {
        self.label.clone()
    }

    async fn table(&self) -> Result<Table> {
        self.table_for(&ColumnUse::default()).await
    }

    async fn table_for(&self, used: &ColumnUse) -> Result<Table> {
        let (files, used) = (self.clone(), used.clone());
        blocking(move || files.into_table(&used)).await
    }

    fn why_not_shared(&self) -> Option<&'static str> {
        let are_parquet = self.files.iter().all(|file| file.has_extension(&["parquet", "pq"]));
        (!are_parquet).then_some("workers read only files that are named *.parquet")
    }

    async fn ticket(&self, _: usize) -> Result<Option<Ticket>> {
        Ok(shares::ticket(&self.files))
    }

    fn notes(&self) -> Vec<String> {
        self.notes.lock().clone()
    }

    fn version(&self) -> Option<String> {
        Some(self.label.clone())
    }

    fn confirm(&self, may_have_grown: bool) -> Result<()> {
        self.files.iter().try_for_each(|file| file.confirm(may_have_grown))
    }

    async fn full_scan(&self, _: &Side) -> Result<Option<String>> {
        let is_text = self.files.iter().any(|file| file.has_extension(&["csv", "tsv", "jsonl", "ndjson", "json"]));
        Ok(is_text.then(|| "text files are read whole; keep old ones out of the table's glob".into()))
    }
}

fn local_files(folder: &Path, table: &str) -> Result<Vec<DataFile>> {
    let (root, mut paths) = find(folder, table)?;
    paths.sort();
    paths.dedup();
    // Someone who names one file means that file, wherever it lies.
    if paths != [root.clone()] {
        formats::refuse_local(&paths)?;
    }
    let holds_open = paths.len() <= MAX_OPEN_FILES;
    let pin = |path: PathBuf| {
        let partitions = hive_partitions(path.strip_prefix(&root).unwrap_or(Path::new("")));
        DataFile::pin(path, partitions, holds_open)
    };
    paths.into_iter().map(pin).collect()
}

/// The folder that partitions are named from, and the table's files.
fn find(folder: &Path, table: &str) -> Result<(PathBuf, Vec<PathBuf>)> {
    let path = folder.join(table);
    let mut found = Vec::new();
    let spellings = EXTENSIONS.map(|extension| folder.join(format!("{table}{extension}")));
    let root = if let Some(path) = spellings.into_iter().find(|path| path.exists()) {
        walk(&path, 0, &mut found)?;
        path
    } else if let Some(wildcard) = table.find(['*', '?', '[']) {
        let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(table);
        let root = folder.join(table[..wildcard].rsplit_once('/').map_or("", |(fixed, _)| fixed));
        refuse_dangling_links(&path, &root)?;
        for matched in glob::glob(&pattern.to_string_lossy()).map_err(Error::about(&path))? {
            let matched = matched.map_err(Error::about(&path))?;
            if !matched.strip_prefix(&root).unwrap_or(Path::new("")).iter().any(|part| is_unfinished(Path::new(part))) {
                walk(&matched, 0, &mut found)?;
            }
        }
        root
    } else {
        return Err(Error::new(format!("there is no file or folder {}", path.display())));
    };
    if found.is_empty() {
        return Err(Error::new(format!("there are no data files at {}", path.display())));
    }
    Ok((root, found))
}

/// A glob passes over a link that leads nowhere, though it may stand for a file or a whole folder of the table.
fn refuse_dangling_links(pattern: &Path, root: &Path) -> Result<()> {
    let mut reached = vec![root.to_owned()];
    for part in pattern.components().skip(root.components().count()) {
        // Alone, `**` gives only the folders that it can enter.
        let part = Path::new(if part.as_os_str() == "**" { "**/*".as_ref() } else { part.as_os_str() });
        let within = |folder: &PathBuf| {
            let folder = glob::Pattern::escape(&folder.to_string_lossy());
            glob::glob(&Path::new(&folder).join(part).to_string_lossy()).into_iter().flatten().flatten()
        };
        // A part with no wildcard is matched only if it can be followed.
        let named = reached.iter().map(|folder| folder.join(part)).filter(|path| path.is_symlink());
        let same_depth = reached.iter().filter(|_| part.starts_with("**")).cloned();
        let next = reached.iter().flat_map(within).chain(named).filter(|path| !is_unfinished(path));
        reached = same_depth.chain(next).take(MAX_FILES).collect();
        if let Some(link) = reached.iter().find(|path| path.is_symlink() && !path.exists()) {
            return Err(Error::new(format!("{} is a link to something that is not there", link.display())));
        }
    }
    Ok(())
}

fn walk(path: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
    if found.len() >= MAX_FILES || depth > MAX_DEPTH {
        let limits = format!("{MAX_FILES} files, in folders {MAX_DEPTH} deep");
        return Err(Error::new(format!("{}: a table may have at most {limits}", path.display())));
    }
    if !path.is_dir() {
        found.push(path.to_owned());
        return Ok(());
    }
    for entry in fs::read_dir(path).map_err(Error::about(path))? {
        let entry = entry.map_err(Error::about(path))?.path();
        if !is_unfinished(&entry) {
            walk(&entry, depth + 1, found)?;
        }
    }
    Ok(())
}

/// Writers give such names to markers, checksums and files that are still being written.
fn is_unfinished(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || name.starts_with('_') && !name.contains('=')
        || name.ends_with(".tmp")
        || name.contains(".inprogress")
}

/// The `name=value` folders above a file.
fn hive_partitions(relative: &Path) -> Vec<(String, Option<String>)> {
    let partition = |folder: &std::ffi::OsStr| {
        let (name, value) = folder.to_str()?.split_once('=')?;
        let is_null = ["__HIVE_DEFAULT_PARTITION__", "__DEFAULT_PARTITION__"].contains(&value);
        Some((
            name.to_owned(),
            (!is_null).then(|| percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned()),
        ))
    };
    relative.parent().into_iter().flatten().filter_map(partition).collect()
}

/// The partition columns of any of `files`, but for those that the files hold themselves.
fn partition_names<'a>(files: &[DataFile], columns: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let mut names = Vec::new();
    for (name, _) in files.iter().flat_map(|file| &file.partitions) {
        if !names.contains(name) && !columns.clone().any(|column| column == name) {
            names.push(name.clone());
        }
    }
    names
}
