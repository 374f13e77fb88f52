//! Where a shared ledger keeps its files: a URL such as `s3://bucket/prefix?region=eu-west-1`, or a folder.

use std::path::{Path, PathBuf};

use opendal_core::Operator;
use tieout_core::config::Fields;

use crate::location::Location;
use crate::stores::{self, Stores};
use crate::{Error, Result};

pub struct Storage {
    pub store: Operator,
    /// Begins every key.
    pub prefix: String,
    /// The address without its settings.
    pub label: String,
    pub folder: Option<PathBuf>,
}

impl Storage {
    /// The URL's parameters are those settings of a connection that say how to reach a store. This does no I/O.
    pub fn open(address: &str) -> Result<Self> {
        let is_url = address.contains("://");
        let (place, query) = address.split_once('?').filter(|_| is_url).unwrap_or((address, ""));
        let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs =
            query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let settings = pairs.map(|(name, value)| (decoded(name), decoded(value)));
        let settings = settings.chain([("--storage".to_owned(), place.to_owned())]).collect();
        let here = std::env::current_dir().map_err(Error::about(Path::new(".")))?;
        let read = |fields: Fields<'_>| {
            let fields = fields.only(&[stores::SETTINGS, &["--storage"]].concat());
            Some(match Location::read(&fields, "--storage", &here)? {
                Location::Remote { stores, url } => (stores, url, None),
                Location::Local(folder) => {
                    (Stores::read(&fields, &here).into(), format!("{}/", folder.display()), Some(folder))
                }
            })
        };
        let opened = Fields::read_alone(&settings, &|name| std::env::var(name).ok(), read);
        let (stores, url, folder) = opened.map_err(|why| Error::new(format!("the storage cannot be used: {why}")))?;
        let (store, prefix) = stores.open(&url)?;
        Ok(Self { store, prefix: prefix.to_owned(), label: url.trim_end_matches('/').to_owned(), folder })
    }
}
