//! Divides a scan's splits among readers. Two processes may pack files into splits differently, so no reader goes by their order.

use std::collections::BTreeSet;

use datafusion::common::Result;
use paimon::table::DataSplit;
use paimon_datafusion::to_datafusion_error;

use crate::Share;

fn own<T: Ord>(share: Share, all: impl Iterator<Item = T>) -> BTreeSet<T> {
    let numbered = BTreeSet::from_iter(all).into_iter().enumerate();
    numbered.filter(|(number, _)| share.has(*number)).map(|(_, piece)| piece).collect()
}

/// A key's versions are all in one bucket, so each bucket goes whole to one reader.
pub fn by_bucket(mut splits: Vec<DataSplit>, share: Share) -> Vec<DataSplit> {
    let buckets = own(share, splits.iter().map(|split| split.bucket_path().to_owned()));
    splits.retain(|split| buckets.contains(split.bucket_path()));
    splits
}

/// For a table with no key, whose files stand alone.
pub fn by_file(splits: &[DataSplit], share: Share) -> Result<Vec<DataSplit>> {
    let paths = splits.iter().flat_map(|split| split.data_files().iter().map(|file| split.data_file_path(file)));
    let paths = own(share, paths);
    let mut alone = Vec::new();
    for split in splits {
        for (at, file) in
            split.data_files().iter().enumerate().filter(|(_, it)| paths.contains(&split.data_file_path(it)))
        {
            let mut builder = DataSplit::builder()
                .with_snapshot(split.snapshot_id())
                .with_partition(split.partition().clone())
                .with_bucket(split.bucket())
                .with_bucket_path(split.bucket_path().to_owned())
                .with_total_buckets(split.total_buckets())
                .with_data_files(vec![file.clone()])
                .with_raw_convertible(split.raw_convertible());
            if let Some(deletions) = split.deletion_file_for_data_file_index(at) {
                builder = builder.with_data_deletion_files(vec![Some(deletions.clone())]);
            }
            alone.push(builder.build().map_err(to_datafusion_error)?);
        }
    }
    Ok(alone)
}
