//! Equality deletes, as hash tables. A delete file removes rows from the data files of its scope that are older than it, so it is
//! enough to know, for each key, the newest data file that any of its deletes applies to.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use foldhash::HashMap;
use iceberg::scan::{FileScanTask, FileScanTaskDeleteFile};
use iceberg::spec::{DataContentType, Struct, TableMetadata};

use super::deleted_keys::DeletedKeys;
use crate::fingerprint::{Fingerprint, fingerprint};

/// Before any data file's sequence number.
const NOT_DELETED: i64 = i64::MIN;

/// The deletes of one partition, or of all, that name rows by the same columns.
pub struct Scope {
    pub field_ids: Vec<i32>,
    /// By path, each with the greatest sequence number of the data files that it applies to.
    pub files: HashMap<String, (FileScanTaskDeleteFile, i64)>,
    /// The rows of those data files.
    pub data_rows: u64,
    deleted_until: DeletedKeys,
    /// Only keys that are among `deleted_until` already are of interest.
    is_narrowed: bool,
}

/// A spec's id with a partition's values; or `None`, for deletes that apply to every partition.
type Partition = Option<(i32, Struct)>;

#[derive(Default)]
pub struct EqualityDeletes {
    pub scopes: Vec<Scope>,
    numbers: HashMap<(Partition, Vec<i32>), usize>,
}

pub fn keys(columns: &[ArrayRef]) -> Result<Vec<Fingerprint>> {
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    Ok(converter.convert_columns(columns)?.iter().map(|row| fingerprint(row.as_ref())).collect())
}

pub fn sequence_of(task: &FileScanTask) -> i64 {
    task.data_sequence_number().unwrap_or_default()
}

impl EqualityDeletes {
    /// Notes the delete files that the crate has found for `task`, and returns the numbers of their scopes.
    pub fn add(&mut self, task: &FileScanTask, metadata: &TableMetadata) -> BTreeSet<usize> {
        let mut numbers = BTreeSet::new();
        for file in task.deletes().iter().filter(|file| file.file_type == DataContentType::EqualityDeletes) {
            let is_global =
                metadata.partition_spec_by_id(file.partition_spec_id).is_some_and(|spec| spec.fields().is_empty());
            let partition =
                task.partition().filter(|_| !is_global).map(|values| (file.partition_spec_id, values.clone()));
            let field_ids = file.equality_ids.clone().unwrap_or_default();
            let number = *self.numbers.entry((partition, field_ids.clone())).or_insert_with(|| {
                let (files, deleted_until) = Default::default();
                self.scopes.push(Scope { field_ids, files, data_rows: 0, deleted_until, is_narrowed: false });
                self.scopes.len() - 1
            });
            let scope = &mut self.scopes[number];
            if numbers.insert(number) {
                scope.data_rows += task.record_count().unwrap_or_default();
            }
            match scope.files.get_mut(&file.file_path) {
                Some((_, until)) => *until = sequence_of(task).max(*until),
                None => drop(scope.files.insert(file.file_path.clone(), (file.clone(), sequence_of(task)))),
            }
        }
        numbers
    }
}

impl Scope {
    pub fn deleted_rows(&self) -> u64 {
        self.files.values().filter_map(|(file, _)| file.record_count).sum()
    }

    /// From now on, only the deletes of keys that have been given to [`Self::watch`] are kept.
    pub fn narrow(&mut self) {
        self.is_narrowed = true;
    }

    /// Makes room for all of the deletes at once if that takes at most `most_bytes`, which spares the table its growth.
    /// They may name the same keys again and again, so the room is not always needed.
    pub fn expect_deletes(&mut self, memory: &MemoryReservation, most_bytes: usize) {
        let keys = usize::try_from(self.deleted_rows()).unwrap_or(usize::MAX);
        let bytes = DeletedKeys::bytes_for(keys);
        if memory.size().saturating_add(bytes) <= most_bytes && memory.try_grow(bytes).is_ok() {
            self.deleted_until.make_room(keys);
        }
    }

    fn add(&mut self, keys: &[Fingerprint], until: i64, memory: &MemoryReservation) -> Result<()> {
        if let Some(room) = self.deleted_until.room_needed(keys.len()) {
            let before = self.deleted_until.bytes();
            memory.try_grow(DeletedKeys::bytes_for(room))?;
            self.deleted_until.make_room(room);
            memory.shrink(before);
        }
        self.deleted_until.raise(keys, until, true);
        Ok(())
    }

    pub fn watch(&mut self, keys: &[Fingerprint], memory: &MemoryReservation) -> Result<()> {
        self.add(keys, NOT_DELETED, memory)
    }

    pub fn delete(&mut self, keys: &[Fingerprint], until: i64, memory: &MemoryReservation) -> Result<()> {
        if !self.is_narrowed {
            return self.add(keys, until, memory);
        }
        self.deleted_until.raise(keys, until, false);
        Ok(())
    }

    /// Which rows are left, of a data file with this sequence number.
    pub fn survivors(&self, keys: &[Fingerprint], sequence: i64) -> BooleanArray {
        self.deleted_until.are_below(keys, sequence).into()
    }
}
