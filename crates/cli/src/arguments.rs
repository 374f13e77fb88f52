//! The command line. These comments are its help.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use tieout_connectors::files::{Encoding, TextOptions};
use tieout_core::config::{ByteSize, GateMode};
use tieout_core::meaning::TextType;
use tieout_core::rule::Tolerance;
use tieout_core::spelling::{DateOrder, DecimalMark, Locale};
use tieout_core::{Duration, EventTime, PerSide, SideName, Zone};

use crate::decisions::{Accept, Alerts, Freeze, Pause, Resume};
use crate::repair::{Repair, Report};
use crate::shared::{LedgerFlags, Migrate, SharedFlags};
use crate::workers::{Worker, WorkerFlags};

const SMALLEST_MEMORY_LIMIT: ByteSize = ByteSize(1 << 20);

/// Tells, window by window, whether what a Flink pipeline landed agrees with its source.
#[derive(Parser)]
#[command(name = "tieout", version)]
#[command(after_help = "Exit codes: 0 passed, 1 failed, 2 bad usage, configuration or input, 3 could not tell.")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the service
    Serve(Box<Serve>),
    /// Read and compare shares of large windows, for the commands that are given --workers
    Worker(Worker),
    /// Compare two files, folders or globs, with no configuration
    Diff(Box<Diff>),
    /// Compare one window of one check, with no service
    Check(Check),
    /// Look at two tables, and write a configuration with one check of them
    Init(Init),
    /// Report every error in the configuration
    Validate(Validate),
    /// Query the service's tables
    Sql(Sql),
    /// Show each check's windows, the open incidents and the disk use
    Status(Remote),
    /// Run one window or a range again now, and wait for the answer
    Recheck(Recheck),
    /// Run a past range of windows
    Backfill(Backfill),
    /// Ask whether a range is safe to read, and get each window's data version
    Gate(Gate),
    /// Acknowledge an incident
    Ack(Ack),
    /// Say that a source partition is gone, so that it holds nothing up
    Forget(Forget),
    /// Accept exact differences, such as a write-off, so that their window can pass
    Accept(Accept),
    /// Stop reading and alerting for a while, for planned work
    Pause(Pause),
    /// End a pause early
    Resume(Resume),
    /// Close a period, so that its passed windows are never read again
    Freeze(Freeze),
    /// Plan the repair of the keys that still differ; with --apply, send it
    Repair(Repair),
    /// Write a period's report, for an auditor
    Report(Report),
    /// Try the receivers of alerts
    #[command(subcommand)]
    Alerts(Alerts),
    /// Compare a run's data versions again, and check the answer against history
    Replay(Replay),
    /// Check the history
    #[command(subcommand)]
    Audit(Audit),
    /// Copy a data folder or a shared ledger, even while it is being served
    Backup(Backup),
    /// Move a data folder into PostgreSQL and object storage, so that standbys can share it
    Migrate(Migrate),
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = tieout_server::query_worker::COMMAND, hide = true)]
    QueryWorker { service_id: u32, memory_limit: usize, spill: PathBuf },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum RowFormat {
    Table,
    Json,
    Csv,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Memory {
    /// Such as 512MiB; past it, rows spill to disk [default: half of the machine's or container's]
    #[arg(long, value_name = "SIZE", value_parser = memory_limit)]
    pub memory_limit: Option<ByteSize>,
}

#[derive(Args)]
pub struct Serve {
    /// The configuration file, whose edits are picked up
    #[arg(long, default_value = "tieout.yaml")]
    pub config: PathBuf,
    /// The folder for history, row failures and saved rows; with --ledger, for this process's copy of them
    #[arg(long, value_name = "DIR", default_value = "tieout-data")]
    pub data: PathBuf,
    /// Where to serve Flight and Flight SQL
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7470", value_parser = address)]
    pub flight: SocketAddr,
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7471", value_parser = address)]
    pub http: SocketAddr,
    /// How to write logs, which go to standard error
    #[arg(long, value_enum, env = "TIEOUT_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// The most that runs and replays may spill to the data folder at once, such as 20GiB. Their sorts and joins may
    /// spill a quarter as much again [default: half of its disk]
    #[arg(long, value_name = "SIZE")]
    pub spill_limit: Option<ByteSize>,
    #[command(flatten)]
    pub memory: Memory,
    #[command(flatten)]
    pub shared: SharedFlags,
    /// With --ledger: how long a leader that has gone silent is waited for
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = lease)]
    pub lease: Duration,
    /// With --ledger: how long a file stays in the storage after it is let go, which is how old a backup of PostgreSQL may be
    #[arg(long, value_name = "DURATION", default_value = "2d")]
    pub storage_grace: Duration,
    #[command(flatten)]
    pub workers: WorkerFlags,
}

#[derive(Args)]
pub struct Output {
    /// How many of the smallest differing keys to show
    #[arg(long, value_name = "N|all", default_value = "20", value_parser = samples)]
    pub samples: usize,
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
    #[command(flatten)]
    pub memory: Memory,
    #[command(flatten)]
    pub workers: WorkerFlags,
}

#[derive(Args)]
#[command(group(ArgGroup::new("identity").required(true).args(["key", "no_key"])))]
pub struct Diff {
    /// Parquet, CSV or JSON Lines
    pub source: String,
    pub target: String,
    /// The columns that identify a row
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub key: Vec<String>,
    /// Compare whole rows, and how many copies there are of each
    #[arg(long, conflicts_with_all = ["key", "tolerance"])]
    pub no_key: bool,
    /// The columns to compare [default: all that both sides have]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub compare: Option<Vec<String>>,
    /// The columns to add up
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub totals: Vec<String>,
    /// The columns that give those amounts their unit, such as a currency; each unit has totals of its own
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', requires = "totals")]
    pub totals_by: Vec<String>,
    /// The columns to break the result down by
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub dimensions: Vec<String>,
    /// Text columns to compare without the spaces around them
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub trim: Vec<String>,
    /// Text columns to compare in any case
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub ignore_case: Vec<String>,
    /// How far apart two values may be, such as amount=0.01 or paid_at=2s
    #[arg(long, value_name = "COLUMN=LIMIT", value_delimiter = ',', value_parser = named::<Tolerance>)]
    pub tolerance: Vec<(String, Tolerance)>,
    /// A column that both sides compute, such as "amount=round(amount, 2)"; it can be repeated
    #[arg(long, value_name = "COLUMN=SQL", value_parser = named::<String>)]
    pub column: Vec<(String, String)>,
    /// The same for the source alone
    #[arg(long, value_name = "COLUMN=SQL", value_parser = named::<String>)]
    pub source_column: Vec<(String, String)>,
    /// The same for the target alone, such as amount=net_amount
    #[arg(long, value_name = "COLUMN=SQL", value_parser = named::<String>)]
    pub target_column: Vec<(String, String)>,
    /// The type of a text file's column, such as "amount=decimal(2)"; it can be repeated
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = named::<TextType>)]
    pub types: Vec<(String, TextType)>,
    #[command(flatten)]
    pub zones: Zones,
    #[command(flatten)]
    pub text: TextFiles,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Zones {
    /// The zone of times that have none, such as Asia/Shanghai
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<Zone>,
    /// The same for the source alone
    #[arg(long, value_name = "ZONE")]
    pub source_timezone: Option<Zone>,
    /// The same for the target alone
    #[arg(long, value_name = "ZONE")]
    pub target_timezone: Option<Zone>,
}

#[derive(Args)]
pub struct TextFiles {
    /// For text files whose numbers could be read either way
    #[arg(long, value_name = "point|comma")]
    pub decimal_mark: Option<DecimalMark>,
    /// The same for the source alone
    #[arg(long, value_name = "point|comma")]
    pub source_decimal_mark: Option<DecimalMark>,
    /// The same for the target alone
    #[arg(long, value_name = "point|comma")]
    pub target_decimal_mark: Option<DecimalMark>,
    /// For text files whose dates could be read either way
    #[arg(long, value_name = "day_first|month_first")]
    pub date_order: Option<DateOrder>,
    /// The same for the source alone
    #[arg(long, value_name = "day_first|month_first")]
    pub source_date_order: Option<DateOrder>,
    /// The same for the target alone
    #[arg(long, value_name = "day_first|month_first")]
    pub target_date_order: Option<DateOrder>,
    /// Of text files that are not Unicode, such as gbk
    #[arg(long, value_name = "LABEL")]
    pub encoding: Option<Encoding>,
    /// The same for the source alone
    #[arg(long, value_name = "LABEL")]
    pub source_encoding: Option<Encoding>,
    /// The same for the target alone
    #[arg(long, value_name = "LABEL")]
    pub target_encoding: Option<Encoding>,
    /// What a CSV file writes for NULL, such as '\N,NULL'
    #[arg(long, value_name = "WORDS", value_delimiter = ',', allow_hyphen_values = true)]
    pub null_values: Vec<String>,
}

#[derive(Clone, Copy)]
pub enum WindowChoice {
    Last,
    At(EventTime),
}

#[derive(Args)]
pub struct Check {
    /// The check's name
    pub name: String,
    /// Any time in the window, such as 2026-03-02T10:00:00Z; or `last`, the latest that has ended and settled
    #[arg(long, value_name = "TIME|last", value_parser = window_choice)]
    pub window: WindowChoice,
    #[arg(long, default_value = "tieout.yaml")]
    pub config: PathBuf,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Init {
    /// A file, a folder or a glob; or, with its table, a Paimon warehouse or a postgres:// or mysql:// URL
    pub source: String,
    pub target: String,
    #[arg(long, value_name = "TABLE")]
    pub source_table: Option<String>,
    #[arg(long, value_name = "TABLE")]
    pub target_table: Option<String>,
    /// Propose a check for each table of the source database that the target has too. --source-table may then be a pattern, such as
    /// 'shop.*', and in --target-table, such as 'dwd.*', the star stands for each table's name
    #[arg(long, conflicts_with_all = ["name", "key"])]
    pub all_tables: bool,
    /// The check's name [default: the source table's]
    #[arg(long)]
    pub name: Option<String>,
    /// The columns that identify a row; write id=order_id if the target has another name [default: a guess]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub key: Vec<String>,
    /// The column to cut windows by; write paid_at=pay_time if the target has another name [default: a guess]
    #[arg(long, value_name = "COLUMN")]
    pub time: Option<String>,
    #[command(flatten)]
    pub zones: Zones,
    #[command(flatten)]
    pub text: TextFiles,
    /// The file to write, which must not exist, unless as a draft
    #[arg(long, default_value = "tieout.yaml")]
    pub config: PathBuf,
}

#[derive(Args)]
pub struct Validate {
    #[arg(long, default_value = "tieout.yaml")]
    pub config: PathBuf,
    /// Also open each check's tables, check its columns, and warn of a filter that would scan a whole table
    #[arg(long)]
    pub connect: bool,
    /// Pass over settings of connections, alerts and access whose variables are not set, as in CI
    #[arg(long, conflicts_with = "connect")]
    pub without_secrets: bool,
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
}

#[derive(Args)]
pub struct Server {
    /// The service's Flight address; with grpc+tls:// before it, for TLS. Of several, with commas between, the leader is found
    #[arg(long, value_name = "ADDR", env = "TIEOUT_SERVER", default_value = "127.0.0.1:7470")]
    pub server: String,
    /// Where the service needs one; other users can see a flag, but not the variable
    #[arg(long, env = "TIEOUT_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The PEM certificate to trust [default: the system's]
    #[arg(long, value_name = "FILE", env = "TIEOUT_TLS_CA")]
    pub tls_ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct Remote {
    #[command(flatten)]
    pub server: Server,
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
}

#[derive(Args)]
pub struct Caller {
    /// Recorded with each gated read, and told if a window later changes
    #[arg(long, value_name = "NAME", env = "USER", hide_env_values = true)]
    pub caller: Option<String>,
}

#[derive(Args)]
pub struct Person {
    /// Recorded in history
    #[arg(long, value_name = "NAME", env = "USER", hide_env_values = true, default_value = "anonymous")]
    pub by: String,
}

#[derive(Args)]
pub struct Sql {
    /// Such as "SELECT * FROM windows"
    pub query: String,
    #[command(flatten)]
    pub server: Server,
    #[command(flatten)]
    pub caller: Caller,
    #[arg(long, value_enum, default_value = "table")]
    pub format: RowFormat,
}

#[derive(Args)]
pub struct Recheck {
    /// The check's name
    pub name: String,
    /// The window's start, such as 2026-03-02T10:00:00Z
    #[arg(long, value_name = "START", required_unless_present = "from", conflicts_with_all = ["from", "to"])]
    pub window: Option<EventTime>,
    /// With --to: each window that overlaps this range; exit with 1 unless all pass
    #[arg(long, value_name = "TIME", requires = "to")]
    pub from: Option<EventTime>,
    #[arg(long, value_name = "TIME", requires = "from")]
    pub to: Option<EventTime>,
    /// Believe an empty source, though the job counted rows there
    #[arg(long, requires = "reason")]
    pub allow_empty: bool,
    /// Judge the window by another rule version from now on; `current` names the loaded one
    #[arg(long, value_name = "VERSION", requires = "reason")]
    pub rule: Option<String>,
    /// Why; recorded in history
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub person: Person,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Backfill {
    /// The check's name
    #[arg(required_unless_present_any = ["cancel", "resume"], requires_all = ["from", "to"])]
    pub name: Option<String>,
    #[arg(long, value_name = "TIME", requires = "name")]
    pub from: Option<EventTime>,
    #[arg(long, value_name = "TIME", requires = "name")]
    pub to: Option<EventTime>,
    /// Stop this backfill
    #[arg(long, value_name = "ID", conflicts_with_all = ["name", "resume"])]
    pub cancel: Option<i64>,
    /// Go on with this backfill
    #[arg(long, value_name = "ID", conflicts_with = "name")]
    pub resume: Option<i64>,
    /// Show its progress until it ends; exit with 1 unless every window passed
    #[arg(long, conflicts_with = "cancel")]
    pub wait: bool,
    #[command(flatten)]
    pub person: Person,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Gate {
    /// The check's name
    pub name: String,
    #[arg(long, value_name = "TIME")]
    pub from: EventTime,
    #[arg(long, value_name = "TIME")]
    pub to: EventTime,
    /// [default: the check's `gate`]
    #[arg(long, value_name = "strict|label|fallback")]
    pub mode: Option<GateMode>,
    /// Wait this long for every window to be usable, such as 10m
    #[arg(long, value_name = "DURATION")]
    pub wait: Option<Duration>,
    /// First run again each window that was verified longer ago than this, such as 15m
    #[arg(long, value_name = "DURATION")]
    pub max_age: Option<Duration>,
    #[command(flatten)]
    pub caller: Caller,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Ack {
    /// The incident's id
    pub incident: i64,
    /// Why; recorded in history
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
    #[command(flatten)]
    pub person: Person,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Forget {
    /// The check's name
    pub name: String,
    /// As in the `progress` table
    #[arg(long, value_name = "PARTITION", required_unless_present = "all", allow_hyphen_values = true)]
    pub partition: Option<String>,
    /// Every partition: the job sends no more progress
    #[arg(long, conflicts_with = "partition")]
    pub all: bool,
    /// Why; recorded in history
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
    #[command(flatten)]
    pub person: Person,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Replay {
    pub run_id: i64,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Subcommand)]
pub enum Audit {
    /// Name the first record that was altered, if any was
    Verify(Verify),
}

#[derive(Args)]
pub struct Verify {
    /// Read this data folder, and not the service
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub ledger: LedgerFlags,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Backup {
    /// A new folder, which `tieout serve --data` can then open
    pub destination: PathBuf,
    /// The folder to copy [default: tieout-data, unless there is a --ledger]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub shared: SharedFlags,
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
}

fn samples(text: &str) -> Result<usize, &'static str> {
    if text == "all" { Ok(usize::MAX) } else { text.parse().map_err(|_| "write a number, or all") }
}

fn named<T: FromStr<Err: ToString>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("write a column's name, `=` and a value")?;
    Ok((name.trim().to_owned(), value.trim().parse().map_err(|error: T::Err| error.to_string())?))
}

fn window_choice(text: &str) -> Result<WindowChoice, String> {
    if text == "last" { Ok(WindowChoice::Last) } else { text.parse().map(WindowChoice::At) }
}

fn lease(text: &str) -> Result<Duration, String> {
    let allowed = Duration::seconds(1)..=Duration::hours(1);
    Some(text.parse()?).filter(|time| allowed.contains(time)).ok_or("it must be from 1s to 1h".into())
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let addresses = text.to_socket_addrs().into_iter().flatten();
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or("write a host and a port, such as 127.0.0.1:7470")
}

fn memory_limit(text: &str) -> Result<ByteSize, String> {
    Some(text.parse()?)
        .filter(|size| *size >= SMALLEST_MEMORY_LIMIT)
        .ok_or(format!("it must be at least {SMALLEST_MEMORY_LIMIT}"))
}

impl Zones {
    pub fn of(&self, side: SideName) -> Option<Zone> {
        PerSide::new(self.source_timezone, self.target_timezone)[side].or(self.timezone)
    }
}

impl TextFiles {
    pub fn of(&self, side: SideName) -> TextOptions {
        TextOptions {
            locale: Locale {
                decimal_mark: PerSide::new(self.source_decimal_mark, self.target_decimal_mark)[side]
                    .or(self.decimal_mark),
                date_order: PerSide::new(self.source_date_order, self.target_date_order)[side].or(self.date_order),
            },
            encoding: PerSide::new(self.source_encoding, self.target_encoding)[side].or(self.encoding),
            null_values: self.null_values.clone(),
        }
    }
}

/// Advice names the settings of a configuration. This adds the flags that stand for them in a command that has none.
pub fn with_flags(text: &str, flags: &[(&str, &str)]) -> String {
    flags.iter().fold(text.to_owned(), |text, (setting, flag)| {
        text.replacen(&format!("`{setting}`"), &format!("`{setting}` ({flag})"), 1)
    })
}

/// Those that [`TextFiles`] and [`Zones`] have.
pub const READING_FLAGS: [(&str, &str); 5] = [
    ("encoding", "--encoding, --source-encoding or --target-encoding"),
    ("null_values", "--null-values"),
    ("decimal_mark", "--decimal-mark for both sides, --source-decimal-mark or --target-decimal-mark"),
    ("date_order", "--date-order for both sides, --source-date-order or --target-date-order"),
    ("timezone", "--timezone, --source-timezone or --target-timezone"),
];

impl Memory {
    pub fn bytes(&self) -> usize {
        let read = |file: &str| std::fs::read_to_string(file).unwrap_or_default();
        let machine = read("/proc/meminfo")
            .split_whitespace()
            .nth(1)
            .and_then(|kib| kib.parse::<u64>().ok())
            .map(|kib| kib << 10);
        let container = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
            .map(|file| read(file).trim().parse().ok());
        let half = || container.into_iter().chain([machine]).flatten().min().unwrap_or(8 << 30) / 2;
        usize::try_from(self.memory_limit.map_or_else(half, |limit| limit.0)).unwrap_or(usize::MAX)
    }
}
