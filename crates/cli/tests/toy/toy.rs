//! A whole connector. With `{ type: toy, folder: PATH }`, the table `NAME` is the Arrow IPC file `PATH/NAME.arrow`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::ipc::reader::FileReader;
use async_trait::async_trait;
use datafusion::datasource::MemTable;
use tieout_connectors::{Connector, Error, Pinned, ReadSession, Result, System, Table, blocking};
use tieout_core::config::Fields;

pub const SYSTEM: System = System::new("toy", &["folder"], read_settings);

fn read_settings(fields: &Fields<'_>, config_folder: &Path) -> Option<Box<dyn Connector>> {
    Some(Box::new(Toy { folder: config_folder.join(fields.required::<PathBuf>("folder")?) }))
}

struct Toy {
    folder: PathBuf,
}

struct ToyTable {
    label: String,
    rows: Table,
}

#[async_trait]
impl Connector for Toy {
    /// The file is read whole here, so that every later scan gives the same rows. A real connector would not hold them all.
    async fn pin(&self, table: &str, session: &mut ReadSession) -> Result<Box<dyn Pinned>> {
        let path = self.folder.join(format!("{table}.arrow"));
        let rows = blocking(move || read(&path).map_err(Error::about(&path))).await?;
        Ok(Box::new(ToyTable { label: format!("read at {}", session.limits.started_at), rows }))
    }
}

fn read(path: &Path) -> datafusion::error::Result<Table> {
    let reader = FileReader::try_new(File::open(path)?, None)?;
    Ok(Arc::new(MemTable::try_new(reader.schema(), vec![reader.collect::<Result<_, _>>()?])?))
}

#[async_trait]
impl Pinned for ToyTable {
    fn label(&self) -> String {
        self.label.clone()
    }

    async fn table(&self) -> Result<Table> {
        Ok(self.rows.clone())
    }
}
