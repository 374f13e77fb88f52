//! Tells those who read a window through the gate that it is no longer as they read it.

use std::collections::BTreeSet;

use tieout_core::Window;
use tieout_core::incident::{Notice, NoticeKind};
use tieout_core::lifecycle::{State, WindowRecord};
use tieout_ledger::records::Read;

use super::Notifier;
use crate::Result;

const READERS_NAMED: usize = 10;

impl Notifier<'_> {
    pub fn tell_readers(&self, record: &mut WindowRecord, has_failed: bool) -> Result<()> {
        let status = &record.status;
        record.schedule.has_readers = match status.servable.filter(|_| status.state == State::Passed) {
            Some(run) => self.tell(record.window, "passed with other rows than were read", |read| {
                read.target_digest != Some(run.target_digest)
            })?,
            None if has_failed => {
                let change = format!("failed: {}", status.reason.as_deref().unwrap_or_default());
                self.tell(record.window, &change, |read| read.state != State::Failed)?
            }
            None => true,
        };
        Ok(())
    }

    /// A read of a check that depends on this one relied on this window too.
    pub fn tell_downstream_readers(&self, window: Window, reason: &str) -> Result<()> {
        let config = self.step.config;
        let change = format!("been put in doubt, as {} {window} failed: {reason}", self.check);
        for (name, check) in config.checks.iter().filter(|(name, _)| config.upstream_of(name).contains(&self.check)) {
            let notifier = Notifier { step: self.step, check: name, policy: &check.policy, zone: check.rule.timezone };
            for overlapping in self.step.read.check(name)?.iter().flat_map(|record| record.calendar.windows_in(window))
            {
                notifier.tell(overlapping, &change, |read| read.run_id.is_some())?;
            }
        }
        Ok(())
    }

    /// Returns whether the window has readers left who have heard of no change.
    fn tell(&self, window: Window, change: &str, concerns: impl Fn(&Read) -> bool) -> Result<bool> {
        let now = self.step.now;
        let (concerned, others): (Vec<_>, Vec<_>) =
            self.step.read.unchanged_reads(self.check, window.start)?.into_iter().partition(concerns);
        let readers: BTreeSet<_> = concerned.iter().map(|read| read.caller.clone()).collect();
        for read in concerned {
            self.step
                .write
                .put_read(self.check, &Read { changed_at: Some(now), change: Some(change.to_owned()), ..read })?;
        }
        if !readers.is_empty() {
            let named = readers.iter().take(READERS_NAMED).map(String::as_str).collect::<Vec<_>>().join(", ");
            let text = self.sentence(window, &format!("read by {named}, and has since {change}"));
            let notice = Notice::new(NoticeKind::Readers, self.check, self.policy.owner.as_deref(), window, text, now);
            self.send(&Notice { readers: readers.into_iter().collect(), ..notice })?;
        }
        Ok(!others.is_empty())
    }
}
