//! PostgreSQL, by binary COPY in one repeatable-read transaction.

mod replication;

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use futures::TryStreamExt;
use postgres_openssl::MakeTlsConnector;
use tieout_core::meaning::{Meaning, key};
use tieout_core::{Amount, WallTime};
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, Config, config};

use crate::sql::{
    self, Address, Builder, CensusSql, Column, Database, Dialect, Driver, Output, Rows, Scheme, SslMode, Syntax,
};
use crate::{ColumnAccess, Error, Replication, Result, Script, System};

const SCHEMES: &[Scheme] =
    &[Scheme::new("postgres", 5_432, SslMode::Prefer), Scheme::new("postgresql", 5_432, SslMode::Prefer)];
const DIALECT: Dialect = Dialect { name_quote: "\"", utc_suffix: "+00" };

pub const SYSTEM: System = System {
    repair_routes: sql::REPAIR_ROUTES,
    recognize: |address, table| sql::recognize(SCHEMES, address, table),
    ..System::new("postgres", sql::REPLICATED_SETTINGS, |fields, folder| {
        sql::connector(Postgres, SCHEMES, fields, folder)
    })
};

/// The signature, the flags, and the length of an extension, which is none.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// The tables that were read whose files are newer than the snapshot, to which they then look empty.
const REWRITTEN: &str = "SELECT relname::text FROM pg_class WHERE relkind IN ('r', 'm') AND relfilenode <> 0 \
                         AND relfilenode <> pg_relation_filenode(oid) \
                         AND oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())";
/// Each column, whether the account may not read it, and whether a table allows NULL in it.
const COLUMN_FACTS: &str = "SELECT attname::text, NOT has_column_privilege(attrelid, attnum, 'SELECT'), \
                            NOT attnotnull AND relkind IN ('r', 'p') FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid \
                            WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped";
/// What is read as text must not depend on the account's own settings. Without `row_security`, a policy refuses a query where it
/// would have hidden rows.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL TimeZone = 'UTC'; \
                     SET LOCAL IntervalStyle = 'iso_8601'; SET LOCAL extra_float_digits = 3; SET LOCAL DateStyle = ISO; \
                     SET LOCAL row_security = off";
/// PostgreSQL counts from the year 2000.
const EPOCH_DAYS: i64 = 10_957;

struct Postgres;

struct Connection {
    client: Client,
    /// It ends when the connection has closed, and closes it if it is dropped.
    socket: SpawnedTask<Result<(), tokio_postgres::Error>>,
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else { return Self::with_causes(error) };
        // Connection, rollback, resources, operator intervention and system errors.
        let is_transient = ["08", "40", "53", "57", "58"].iter().any(|class| refusal.code().code().starts_with(class));
        let message = refusal.message().to_owned();
        if is_transient { Self::transient(message) } else { Self::new(message) }
    }
}

#[async_trait]
impl Database for Postgres {
    async fn connect(&self, address: &Address) -> Result<Box<dyn Driver>> {
        Ok(Box::new(log_in(address).await?))
    }
}

/// A server that tieout keeps its own ledger in.
#[derive(Clone)]
pub struct PostgresServer(Address);

impl PostgresServer {
    pub fn new(url: &str, ca_file: Option<PathBuf>) -> Result<Self> {
        Address::parse(url, SCHEMES, ca_file).map(Self)
    }

    /// A client, and the task that serves its socket.
    pub async fn connect(&self) -> Result<(Client, tokio::task::JoinHandle<()>)> {
        let (client, socket) = self.0.explain(Ok(connect(&self.0).await))?;
        Ok((client, tokio::spawn(async { drop(socket.await) })))
    }
}

async fn log_in(address: &Address) -> Result<Connection> {
    let (client, socket) = connect(address).await?;
    Ok(Connection { client, socket: SpawnedTask::spawn(socket) })
}

async fn connect(
    address: &Address,
) -> Result<(Client, impl Future<Output = Result<(), tokio_postgres::Error>> + use<>)> {
    let mut config = Config::new();
    config
        .host(&address.host)
        .port(address.port)
        .user(&address.user)
        .password(&address.password)
        .application_name("tieout");
    config.dbname(if address.database.is_empty() { &address.user } else { &address.database });
    config.ssl_mode(match address.ssl_mode {
        SslMode::Disable => config::SslMode::Disable,
        SslMode::Prefer => config::SslMode::Prefer,
        _ => config::SslMode::Require,
    });
    let mut tls = MakeTlsConnector::new(address.tls()?.build());
    let checks_host = address.ssl_mode == SslMode::VerifyFull;
    tls.set_callback(move |settings, _| {
        settings.set_verify_hostname(checks_host);
        Ok(())
    });
    Ok(config.connect(tls).await?)
}

fn column(described: &tokio_postgres::Column) -> Column {
    let name = described.name();
    let modifier = described.type_modifier();
    let quoted = DIALECT.quote(name);
    let data_type = match *described.type_() {
        Type::BOOL => DataType::Boolean,
        Type::INT2 | Type::INT4 | Type::INT8 => DataType::Int64,
        Type::FLOAT4 => return Column::new(name, quoted, DataType::Float64).meaning(Meaning::Single),
        Type::FLOAT8 => DataType::Float64,
        Type::NUMERIC if modifier < 4 => DataType::Decimal128(38, Amount::UNDECLARED_SCALE.cast_signed()),
        Type::NUMERIC => {
            let precision = (modifier - 4) >> 16;
            let scale = (((modifier - 4) & 0x7ff) ^ 0x400) - 0x400;
            DataType::Decimal128(
                38,
                scale.clamp(0, if precision > 38 { Amount::UNDECLARED_SCALE.into() } else { 38 }) as i8,
            )
        }
        Type::MONEY => {
            return Column::new(
                name,
                format!("{quoted}::numeric"),
                DataType::Decimal128(38, Amount::UNDECLARED_SCALE.cast_signed()),
            );
        }
        Type::TEXT | Type::VARCHAR => DataType::Utf8,
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIMESTAMP => return Column::timestamp(name, quoted, modifier, false),
        Type::TIMESTAMPTZ => return Column::timestamp(name, quoted, modifier, true),
        Type::JSON | Type::JSONB => return Column::json(name, format!("{quoted}::text")),
        ref other if matches!(other.kind(), Kind::Array(_) | Kind::Composite(_)) => {
            let column = Column::json(name, format!("to_json({quoted})::text"));
            return if let Kind::Array(element) = other.kind() {
                column.stating(key::ELEMENT, meaning(element))
            } else {
                column
            };
        }
        // The cast also takes the padding off a `char(n)`.
        ref other => {
            let column = Column::new(name, format!("{quoted}::text"), DataType::Utf8);
            return match (other, modifier) {
                (&Type::BIT, 1) => column.meaning(Meaning::Flag),
                // An interval's modifier has its range of units in its upper half.
                (&Type::TIME | &Type::INTERVAL, _) => {
                    column.meaning(Meaning::Span).stating(key::PRECISION, (modifier & 0xffff).min(6))
                }
                _ => column.meaning(meaning(other)),
            };
        }
    };
    Column::new(name, quoted, data_type)
}

fn meaning(of: &Type) -> Meaning {
    match *of {
        Type::BOOL => Meaning::Flag,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC | Type::MONEY => Meaning::Number,
        Type::FLOAT4 => Meaning::Single,
        Type::FLOAT8 => Meaning::Float,
        Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ => Meaning::Time,
        Type::TIME | Type::INTERVAL => Meaning::Span,
        Type::BYTEA => Meaning::Bytes,
        Type::UUID => Meaning::Uuid,
        Type::INET | Type::CIDR => Meaning::Address,
        Type::BPCHAR => Meaning::Padded,
        Type::JSON | Type::JSONB => Meaning::Json,
        _ => Meaning::Text,
    }
}

#[async_trait]
impl Driver for Connection {
    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn syntax(&self) -> Syntax {
        Syntax::Postgres
    }

    async fn execute(&mut self, script: &Script, limit: Duration) -> Result<()> {
        self.client
            .batch_execute(&format!("SET statement_timeout = {}", limit.as_millis().clamp(1, i32::MAX as u128)))
            .await?;
        for line in script.lines() {
            self.client.batch_execute(line).await?;
        }
        Ok(())
    }

    async fn replication(&mut self, now: WallTime) -> Result<Replication> {
        replication::ask(&self.client, now).await
    }

    /// The label has the first transaction id that the snapshot does not see.
    async fn begin(&mut self, now: WallTime) -> Result<String> {
        self.client.batch_execute(BEGIN).await?;
        let snapshot =
            self.client.query_typed_one("SELECT split_part(txid_current_snapshot()::text, ':', 2)", &[]).await?;
        Ok(format!("snapshot {} at {now}", snapshot.try_get::<_, &str>(0)?))
    }

    fn shares_snapshots(&self) -> bool {
        true
    }

    async fn export_snapshot(&mut self) -> Result<String> {
        Ok(self.client.query_typed_one("SELECT pg_export_snapshot()", &[]).await?.try_get(0)?)
    }

    async fn join_snapshot(&mut self, name: &str) -> Result<()> {
        let name = name.replace(|c: char| !c.is_ascii_hexdigit() && c != '-', "");
        Ok(self.client.batch_execute(&format!("COMMIT; {BEGIN}; SET TRANSACTION SNAPSHOT '{name}'")).await?)
    }

    async fn end(&mut self) -> Result<bool> {
        Ok(self.client.batch_execute("COMMIT").await.map(|()| true)?)
    }

    async fn close(self: Box<Self>) {
        drop(self.client);
        let _ = self.socket.join().await;
    }

    fn census_sql(&self) -> Option<CensusSql> {
        Some(CensusSql {
            micros: |time| format!("round(extract(epoch FROM {time}) * 1000000)::numeric"),
            text_type: "text",
        })
    }

    async fn limit_time(&mut self, limit: Duration) -> Result<()> {
        Ok(self
            .client
            .batch_execute(&format!("SET LOCAL statement_timeout = {}", limit.as_millis().min(i32::MAX as u128)))
            .await?)
    }

    /// Preparing a query checks no grants, so it names every column.
    async fn describe(&mut self, table: &str) -> Result<(Vec<Column>, ColumnAccess)> {
        let described = self.client.prepare(&format!("SELECT * FROM {table}")).await?;
        let mut columns: Vec<_> = described.columns().iter().map(column).collect();
        let mut access = ColumnAccess::default();
        for facts in self.client.query_typed(COLUMN_FACTS, &[(&table, Type::TEXT)]).await? {
            let name: String = facts.try_get(0)?;
            let allows_null: bool = facts.try_get(2)?;
            if let Some(column) = columns.iter_mut().find(|column| allows_null && *column.field.name() == name) {
                *column = column.clone().stating(key::ALLOWS_NULL, "");
            }
            access.denied.extend(facts.try_get::<_, bool>(1)?.then_some(name));
        }
        Ok((columns, access))
    }

    /// Each message of a COPY is one row. Only the end marker says that there are no more.
    async fn read(&mut self, select: &str, schema: SchemaRef, output: &Output) -> Result<()> {
        let mut messages = pin!(self.client.copy_out(&format!("COPY ({select}) TO STDOUT (FORMAT binary)")).await?);
        let mut rows = Rows::new(schema);
        let mut is_whole = false;
        let garbled = || Error::new("the server's COPY data cannot be read".into());
        while let Some(message) = messages.try_next().await? {
            let (count, mut rest) =
                message.strip_prefix(COPY_HEADER).unwrap_or(&message).split_first_chunk().ok_or_else(garbled)?;
            is_whole = i16::from_be_bytes(*count) == -1;
            if is_whole {
                continue;
            }
            for column in 0..rows.width() {
                let length = rest.split_off(..4).and_then(<[u8]>::first_chunk).ok_or_else(garbled)?;
                let value = usize::try_from(i32::from_be_bytes(*length))
                    .ok()
                    .map(|length| rest.split_off(..length).ok_or_else(garbled));
                rows.push(column, value.transpose()?, decode)?;
            }
            if !rest.is_empty() {
                return Err(garbled());
            }
            if rows.end_row() && !rows.send(output).await? {
                return Ok(());
            }
        }
        if !is_whole {
            return Err(Error::transient("the connection closed before the last row".into()));
        }
        if let Some(table) = self.client.query(REWRITTEN, &[]).await?.first() {
            return Err(Error::transient(format!(
                "{} was truncated or rewritten as the run began",
                table.try_get::<_, &str>(0)?
            )));
        }
        rows.send(output).await.map(drop)
    }

    /// The planner knows of partitions and views too. With sequential scans off, it makes one only if it must.
    async fn is_indexed(&mut self, table: &str, column: &str) -> Result<bool> {
        self.client.batch_execute("SET LOCAL enable_seqscan = off").await?;
        let column = DIALECT.quote(column);
        // It has the column's type, and a value that the planner does not know.
        let value = format!("(SELECT (NULL::{table}).{column})");
        let explain = format!("EXPLAIN SELECT 1 FROM {table} WHERE {column} BETWEEN {value} AND {value}");
        let plan = self.client.query(&explain, &[]).await?;
        self.client.batch_execute("SET LOCAL enable_seqscan TO DEFAULT").await?;
        let plan: Vec<&str> = plan.iter().filter_map(|line| line.try_get(0).ok()).collect();
        let first_column = "SELECT pg_get_indexdef(indexrelid, 1, true) FROM pg_index JOIN pg_class ON oid = indexrelid \
                            WHERE position(' ' || quote_ident(relname) || ' ' IN $1) > 0";
        // It also scans the whole of an index that has the column anywhere.
        for (at, scan) in plan.iter().enumerate().filter(|(_, line)| line.contains("Index") && line.contains(" Scan "))
        {
            let condition = plan.get(at + 1).filter(|line| line.contains("Index Cond")).unwrap_or(&"");
            let firsts = self.client.query(first_column, &[scan]).await?;
            let mut firsts = firsts.iter().filter_map(|first| first.try_get::<_, &str>(0).ok());
            if !firsts
                .any(|first| [" >=", ")::text >="].iter().any(|rest| condition.contains(&format!("({first}{rest}"))))
            {
                return Ok(false);
            }
        }
        Ok(!plan.iter().any(|line| line.contains("Seq Scan")))
    }
}

#[inline]
fn integer(bytes: &[u8]) -> Option<i64> {
    Some(match *bytes {
        [flag] => flag.into(),
        [a, b] => i16::from_be_bytes([a, b]).into(),
        [a, b, c, d] => i32::from_be_bytes([a, b, c, d]).into(),
        _ => i64::from_be_bytes(bytes.try_into().ok()?),
    })
}

#[inline]
fn decode(bytes: &[u8], builder: &mut Builder) -> Option<()> {
    match builder {
        Builder::Integer(builder) => builder.append_value(integer(bytes)?),
        // The infinities become the greatest value and its negative, as DuckDB writes them.
        Builder::Time(builder, unit) => builder.append_value(match (bytes.len(), integer(bytes)?) {
            (4, days) if days == i64::from(i32::MIN) || days == i64::from(i32::MAX) => days.max((-i32::MAX).into()),
            (4, days) => days + EPOCH_DAYS,
            (_, infinite @ (i64::MIN | i64::MAX)) => infinite.max(-i64::MAX),
            (_, micros) => {
                micros.checked_add(EPOCH_DAYS * 86_400_000_000).filter(|micros| micros % *unit == 0)? / *unit
            }
        }),
        Builder::Decimal(builder, scale) => builder.append_value(numeric(bytes, *scale)?),
        Builder::Float(builder) => builder.append_value(match bytes.try_into() {
            Ok(single) => f32::from_be_bytes(single).into(),
            Err(_) => f64::from_be_bytes(bytes.try_into().ok()?),
        }),
        Builder::Bytes(builder) => builder.append_value(bytes),
    }
    Some(())
}

/// A count, the weight of the first digit, a sign and a display scale; then digits in base 10,000.
fn numeric(bytes: &[u8], scale: u8) -> Option<i128> {
    let ([_, weight, sign, _], digits) = bytes.as_chunks::<2>().0.split_first_chunk()?;
    let mut units = 0_i128;
    let mut exponent = 4 * i32::from(i16::from_be_bytes(*weight)) + i32::from(scale);
    for digit in digits.iter().map(|digit| i128::from(u16::from_be_bytes(*digit))) {
        let power = 10_i128.checked_pow(exponent.unsigned_abs());
        let term = if exponent >= 0 {
            digit.checked_mul(power?)?
        } else {
            power.filter(|power| digit % power == 0).map(|power| digit / power)?
        };
        units = units.checked_add(term)?;
        exponent -= 4;
    }
    match u16::from_be_bytes(*sign) {
        _ if units >= 10_i128.pow(38) => None,
        0x0000 => Some(units),
        0x4000 => Some(-units),
        _ => None,
    }
}
