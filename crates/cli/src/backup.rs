//! `tieout backup`.

use tieout_core::config::ByteSize;
use tieout_core::summary::counted;
use tieout_server::Result;

use crate::arguments::{Backup, Format};
use crate::{Answer, output, progress};

pub async fn backup(Backup { destination, data, shared, format }: Backup) -> Result<Answer> {
    let to = destination.clone();
    let shared = if data.is_some() { None } else { shared.open()? };
    let copying = tokio::task::spawn_blocking(move || match shared {
        Some(shared) => shared.back_up(&to),
        None => tieout_ledger::back_up(&data.unwrap_or("tieout-data".into()), &to),
    });
    let made = progress::waiting("copying", copying).await??;
    let files = counted(made.files, "file");
    let size = ByteSize(made.bytes);
    match format {
        Format::Json => output::json(&made)?,
        Format::Table => output::line(format_args!("{} holds {files}, {size}", destination.display()))?,
    }
    Ok(Answer::Passed)
}
