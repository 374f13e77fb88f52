//! `tieout init`: looks at two tables, and writes a check of them.

mod proposal;

use std::io::Write;
use std::path::{Path, PathBuf};

use tieout_connectors::{Recognized, Systems};
use tieout_core::{PerSide, SideName, Zone};
use tieout_runner::{Runner, Settings};
use tieout_server::{Error, Result};

use self::proposal::{Proposal, Sample};
use crate::arguments::{Init, Memory};
use crate::{Answer, output, runner};

const SAMPLE_ROWS: usize = 10_000;

struct Place {
    side: SideName,
    /// The connection, as YAML.
    connection: String,
    table: String,
    /// The variable that stands for a URL with a password, and that URL.
    secret: Option<(String, String)>,
}

/// JSON's strings are YAML's too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text.replace("${", "$${")).to_string()
}

fn plain(name: &str) -> String {
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !name.eq_ignore_ascii_case("null");
    if is_word && !name.is_empty() { name.to_owned() } else { quoted(name) }
}

impl Place {
    /// Paths in a configuration start at its `folder`.
    fn new(side: SideName, place: &str, table: Option<String>, folder: &Path, systems: &Systems) -> Result<Self> {
        let path = |path: &Path| {
            let whole = std::path::absolute(Path::new(".").join(path)).unwrap_or(path.to_owned());
            quoted(&Path::new(".").join(whole.strip_prefix(folder).unwrap_or(&whole)).to_string_lossy())
        };
        let (system, Recognized { setting, folder: place_folder, table }) = systems
            .recognize(place, table.as_deref())
            .ok_or_else(|| Error::Invalid(format!("the {side} must be a path, or a database's URL")))?;
        let table = table.ok_or_else(|| Error::Invalid(format!("the {side} is a database, so give --{side}-table")))?;
        let has_password = place
            .split_once("://")
            .and_then(|(_, rest)| rest.rsplit_once('@'))
            .is_some_and(|(login, _)| login.contains(':'));
        let secret = has_password.then(|| (format!("{}_URL", side.as_str().to_uppercase()), place.to_owned()));
        let value = match (&place_folder, &secret) {
            (Some(folder), _) => path(folder),
            (None, Some((variable, _))) => format!("\"${{{variable}}}\""),
            (None, None) => quoted(place),
        };
        let connection = format!("{{ type: {system}, {setting}: {value} }}");
        Ok(Self { side, connection, table, secret })
    }

    async fn sample(&self, runner: &Runner) -> Result<Sample> {
        let (schema, batches) = runner.first_rows(self.side.as_str(), &self.table, SAMPLE_ROWS).await?;
        Sample::new(&schema, &batches)
    }

    fn yaml(&self, proposal: &Proposal, timezone: Option<Zone>) -> Result<String> {
        let side = self.side;
        let own = &proposal.sides[self.side];
        let mut lines = vec![
            format!("connection: {side}"),
            format!("table: {}", plain(&self.table)),
            format!("time: {}", plain(&own.time)),
        ];
        lines.extend(own.version.iter().map(|version| format!("version: {}", plain(version))));
        if own.has_local_times {
            let zone =
                timezone.ok_or(Error::Invalid(format!("the {side}'s times have no zone; give it with --timezone")))?;
            lines.push(format!("timezone: {zone}"));
        }
        // The gate serves the target's columns, but nothing needs the source's others.
        if side == SideName::Source {
            lines.push("keep: named  # read and save only the columns that this check uses".into());
        }
        Ok(format!("    {side}:\n      {}\n", lines.join("\n      ")))
    }
}

pub async fn init(arguments: Init, systems: &Systems) -> Result<Answer> {
    let Init { source, target, source_table, target_table, name, timezone, config: file } = arguments;
    let unwritable = |error: std::io::Error| Error::Invalid(format!("{}: {error}", file.display()));
    if file.exists() {
        return Err(Error::Invalid(format!("{} exists already; give another with --config", file.display())));
    }
    let folder = std::path::absolute(&file).map_err(unwritable)?.parent().map(PathBuf::from).unwrap_or_default();
    let places = PerSide::new(
        Place::new(SideName::Source, &source, source_table, &folder, systems)?,
        Place::new(SideName::Target, &target, target_table, &folder, systems)?,
    );
    let secrets = || places.iter().filter_map(|place| place.secret.as_ref());
    let runner_of = |text: &str| {
        let environment = |name: &str| secrets().find(|(variable, _)| variable == name).map(|(_, url)| url.clone());
        runner(Settings::parse_with(text, &file, systems, &environment)?, &Memory { memory_limit: None })
    };

    let mut text = format!(
        "connections:\n  source: {}\n  target: {}\nchecks:\n",
        places.source.connection, places.target.connection
    );
    let sampler = runner_of(&format!("{text}  {{}}\n"))?;
    let proposal =
        Proposal::new(PerSide::new(places.source.sample(&sampler).await?, places.target.sample(&sampler).await?))?;
    let name = name.unwrap_or_else(|| {
        let words = places.source.table.split(|c: char| !c.is_alphanumeric() && c != '_');
        words
            .rev()
            .find(|word| !["", "csv", "tsv", "gz", "jsonl", "json", "parquet"].contains(word))
            .unwrap_or("rows")
            .to_owned()
    });
    text += &format!(
        "  {}:\n    window: 5m\n    deadline: 2m\n    closed_by: clock  # flink, once the job sends its closes\n",
        plain(&name)
    );
    for (setting, names) in [
        ("key", &proposal.key),
        ("compare", &proposal.compare),
        ("totals", &proposal.totals),
        ("dimensions", &proposal.dimensions),
    ] {
        if !names.is_empty() || setting == "compare" {
            text +=
                &format!("    {setting}: [{}]\n", names.iter().map(|name| plain(name)).collect::<Vec<_>>().join(", "));
        }
    }
    text += &(places.source.yaml(&proposal, timezone)? + &places.target.yaml(&proposal, timezone)?);

    let runner = runner_of(&text)?;
    std::fs::File::create_new(&file).and_then(|mut open| open.write_all(text.as_bytes())).map_err(unwritable)?;
    output::text(&text)?;
    secrets().for_each(|(variable, _)| eprintln!("set {variable} to the URL: its password was not written"));
    let needs_editing = |error| Error::Invalid(format!("{} was written, and needs editing: {error}", file.display()));
    let tried = runner.try_check(&name, &runner.settings.config.checks[&name].rule).await.map_err(needs_editing)?;
    tried.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    eprintln!("note: each run saves the columns in `compare`; take a sensitive one out, or list it in `mask`");
    eprintln!("wrote {}; check its key, time, window and deadline", file.display());
    Ok(Answer::Passed)
}
