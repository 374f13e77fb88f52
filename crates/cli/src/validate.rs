//! `tieout validate`.

use tieout_connectors::Systems;
use tieout_core::summary::counted;
use tieout_runner::{Settings, Tried, read_text};
use tieout_server::{Error, Result, check_tls};

use crate::arguments::{Memory, Validate};
use crate::{Answer, output, runner};

pub async fn validate(Validate { config: file, connect }: Validate, systems: &Systems) -> Result<Answer> {
    let runner = runner(Settings::parse(&read_text(&file)?, &file, systems)?, &Memory { memory_limit: None })?;
    let config = &runner.settings.config;
    let tls = config.access.tls.as_ref().filter(|_| connect).and_then(|files| check_tls(files).err());
    let mut errors: Vec<_> = tls.iter().map(Error::to_string).collect();
    for (name, check) in &config.checks {
        let tried = if connect { runner.try_check(name, &check.rule).await } else { Ok(Tried::default()) };
        match tried {
            Ok(Tried { warnings, notes }) => {
                output::line(format_args!("{name}: rule version {}", check.rule.version()))?;
                warnings.iter().try_for_each(|warning| output::line(format_args!("warning: {warning}")))?;
                notes.iter().try_for_each(|note| output::line(format_args!("note: {}", output::printable(note))))?;
            }
            Err(error) => errors.push(format!("{name}: {error}")),
        }
    }
    if !errors.is_empty() {
        return Err(Error::Invalid(errors.join("\n")));
    }
    output::line(format_args!("{} is valid, with {}", file.display(), counted(config.checks.len() as u64, "check")))?;
    Ok(Answer::Passed)
}
