//! What the ledger stores, beside the types of `tieout_core`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tieout_core::comparison::{Comparison, DataVersion, Kept, RowVersion};
use tieout_core::config::GateMode;
use tieout_core::grid::Calendar;
use tieout_core::lifecycle::{Maintenance, State};
use tieout_core::reading::CommitMark;
use tieout_core::{EventTime, PerSide, RuleVersion, SideName, WallTime, Window, named_enum};

named_enum! {
    pub enum IdKind {
        Run = "run",
        Incident = "incident",
        Notice = "notice",
        Read = "read",
        Backfill = "backfill",
        Acceptance = "acceptance",
        Repair = "repair",
    }
}

named_enum! {
    /// The `kind` of a history record.
    pub enum RecordKind {
        Rule = "rule",
        Window = "window",
        Close = "close",
        IgnoredClose = "ignored_close",
        Differences = "differences",
        Run = "run",
        Incident = "incident",
        Notice = "notice",
        Read = "read",
        Backfill = "backfill",
        Retention = "retention",
        RuleLoaded = "rule_loaded",
        MaskChanged = "mask_changed",
        CheckRemoved = "check_removed",
        WindowsSkipped = "windows_skipped",
        Recheck = "recheck",
        Forget = "forget",
        Acceptance = "acceptance",
        Repair = "repair",
        Pause = "pause",
        Resume = "resume",
        Freeze = "freeze",
    }
}

/// Something that a person or the configuration did, which only history records.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Event<'a> {
    RuleLoaded {
        rule_version: &'a RuleVersion,
    },
    MaskChanged {
        mask: &'a [String],
    },
    CheckRemoved {
        rule_version: Option<RuleVersion>,
    },
    /// No windows were made between these RFC 3339 times, as tieout had been stopped for too long.
    WindowsSkipped {
        from: String,
        to: String,
    },
    Recheck {
        by: &'a str,
        reason: Option<&'a str>,
        rule_version: Option<&'a RuleVersion>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        allow_empty: bool,
    },
    Forget {
        by: &'a str,
        reason: &'a str,
        partitions: &'a [String],
    },
    Pause {
        by: &'a str,
        reason: &'a str,
        until: WallTime,
    },
    Resume {
        by: &'a str,
        reason: &'a str,
    },
    /// The time by which frozen windows end has moved from `was` to `before`, ahead or back.
    Freeze {
        by: &'a str,
        reason: &'a str,
        before: Option<EventTime>,
        was: Option<EventTime>,
    },
}

impl Event<'_> {
    pub fn kind(&self) -> RecordKind {
        match self {
            Self::RuleLoaded { .. } => RecordKind::RuleLoaded,
            Self::MaskChanged { .. } => RecordKind::MaskChanged,
            Self::CheckRemoved { .. } => RecordKind::CheckRemoved,
            Self::WindowsSkipped { .. } => RecordKind::WindowsSkipped,
            Self::Recheck { .. } => RecordKind::Recheck,
            Self::Forget { .. } => RecordKind::Forget,
            Self::Pause { .. } => RecordKind::Pause,
            Self::Resume { .. } => RecordKind::Resume,
            Self::Freeze { .. } => RecordKind::Freeze,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckRecord {
    pub loaded_at: WallTime,
    /// `None` once the check has left the configuration.
    pub rule_version: Option<RuleVersion>,
    pub calendar: Calendar,
    /// Windows from here on are made by the clock; earlier ones only when closed or asked for.
    pub live_from: EventTime,
    pub made_until: EventTime,
    pub ignored_close: Option<String>,
    pub sweep: SweepRecord,
    /// It outlasts the check's place in the configuration, as its payloads do.
    pub mask: Vec<String>,
    /// The latest report of any partition that was forgotten. One that is sent again must not bring its partition back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forgotten_until: Option<WallTime>,
    /// For each rule with no `compare`, the columns that the sides shared at its latest run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shared_columns: BTreeMap<RuleVersion, Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Maintenance>,
    /// The passed windows that end by this time are never read again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frozen_before: Option<EventTime>,
    /// The checks that it depends on and that have the same key, from the first hop on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upstream: Vec<String>,
}

/// For each recent window, by its start: a digest of its rows' times and versions, as the last sweep found them.
pub type Fingerprints = BTreeMap<EventTime, u64>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SweepRecord {
    pub attempted_at: WallTime,
    /// When the last sweep that finished began.
    pub swept_at: WallTime,
    /// The greatest `version` at the sweep before last, and at the last.
    pub greatest: PerSide<[Option<RowVersion>; 2]>,
    pub rows_without_time: Option<u64>,
    pub error: Option<String>,
    /// The sides whose `version` has come to mean something else since `greatest` was found.
    #[serde(default)]
    pub has_new_scale: PerSide<bool>,
    /// Sweeps in a row that could not finish.
    #[serde(default)]
    pub failures: u32,
    /// The open incident about them.
    #[serde(default)]
    pub incident_id: Option<i64>,
    /// For a side that has commits, the last that a sweep has covered.
    #[serde(default)]
    pub commits: PerSide<Option<CommitMark>>,
    /// The sides whose `version` numbers have been seen to come from one sequence, rather than to count for each row.
    #[serde(default)]
    pub has_sequence: PerSide<bool>,
    /// Each side's share of `rows_without_time`, and when both were last counted.
    #[serde(default)]
    pub timeless_rows: PerSide<Option<u64>>,
    #[serde(default)]
    pub counted_at: WallTime,
    /// A side has had commits whose rows could not be told, and the recent windows have yet to be run again for them.
    #[serde(default)]
    pub has_gap: bool,
    /// When they were last run again for that.
    #[serde(default)]
    pub gap_closed_at: WallTime,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub id: i64,
    pub check: String,
    pub window: Window,
    pub rule_version: RuleVersion,
    pub started_at: WallTime,
    pub finished_at: WallTime,
    pub error: Option<String>,
    pub comparison: Option<Comparison>,
    pub scope: String,
    pub source: Option<DataVersion>,
    pub target: Option<DataVersion>,
    pub sealing_watermark: Option<EventTime>,
    pub sql: Option<String>,
    /// For each assertion that rows broke, a query for those rows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub assertion_sql: BTreeMap<String, String>,
    pub tieout_version: String,
    /// Set if history has the run again, as its rows have moved: the record that first had it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_record: Option<i64>,
}

impl Run {
    pub(crate) fn saved_bytes(&self) -> u64 {
        let kept = self.source.iter().chain(&self.target).flat_map(|version| &version.kept);
        kept.flat_map(Kept::files).map(|file| file.bytes).sum()
    }

    pub fn data_version(&self, side: SideName) -> Option<&DataVersion> {
        match side {
            SideName::Source => self.source.as_ref(),
            SideName::Target => self.target.as_ref(),
        }
    }
}

/// One window of one gated read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Read {
    pub id: i64,
    pub window: Window,
    pub caller: String,
    pub mode: GateMode,
    pub read_at: WallTime,
    pub state: State,
    /// The run whose rows were served; `None` for rows that no run had verified.
    pub run_id: Option<i64>,
    pub target_digest: Option<u64>,
    pub changed_at: Option<WallTime>,
    pub change: Option<String>,
    /// The differences that the window had passed with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_count: Option<u64>,
}

named_enum! {
    pub enum BackfillState { Running = "running", Cancelled = "cancelled", Finished = "finished" }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backfill {
    pub id: i64,
    pub check: String,
    pub range: Window,
    pub state: BackfillState,
    /// The start of the first window that has no answer yet.
    pub next: EventTime,
    /// When that window was asked for.
    pub asked_at: Option<WallTime>,
    pub passed: u64,
    pub not_passed: u64,
    pub requested_at: WallTime,
    pub requested_by: String,
    pub finished_at: Option<WallTime>,
    /// Set if this is the recheck of a range.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recheck: Option<RecheckTerms>,
}

/// What a person decided in asking for a recheck.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecheckTerms {
    pub rule_version: Option<RuleVersion>,
    pub allow_empty: bool,
    pub reason: Option<String>,
}

#[derive(Clone, Debug)]
pub struct SavedFile {
    pub run_id: i64,
    /// Otherwise it is still to be removed.
    pub is_kept: bool,
    /// From the data folder.
    pub name: String,
    pub bytes: u64,
}
