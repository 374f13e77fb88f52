//! How a window comes to be closed.

use serde::{Deserialize, Serialize};

use super::{Context, Seal, SealedBy, WindowRecord};
use crate::rule::ClosedBy;
use crate::{Duration, EventTime, WallTime, Window};

/// How far the job's clock, or a row's, may run ahead of tieout's.
pub const CLOCK_SKEW: Duration = Duration::minutes(5);

/// The job's word that its event time has passed a window's end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Close {
    pub window: Window,
    /// `None` at the end of the job's input.
    pub watermark: Option<EventTime>,
    pub row_count: Option<i64>,
    pub offsets: Option<String>,
}

pub enum CloseValidity {
    Valid {
        watermark: EventTime,
    },
    /// With the reason, for people.
    Ignored(String),
}

impl Close {
    /// One row from the far future fires every window in the job, and makes all later rows late. Such a close says
    /// nothing about completeness.
    pub fn validity(&self, now: WallTime) -> CloseValidity {
        let limit = (now + CLOCK_SKEW).as_event_time();
        match self.watermark {
            Some(watermark) if watermark > limit => CloseValidity::Ignored(format!(
                "a close was ignored: its watermark {watermark} is far ahead of the clock"
            )),
            Some(_) if self.window.end > limit => {
                CloseValidity::Ignored("a close was ignored: it came long before the window's end".into())
            }
            None if self.window.start > limit => {
                CloseValidity::Ignored("a close was ignored: the job's input ended before the window began".into())
            }
            watermark => CloseValidity::Valid { watermark: watermark.unwrap_or(self.window.end) },
        }
    }
}

impl WindowRecord {
    /// A close that comes before the window's end takes effect at that end.
    pub fn seal(&mut self, by: SealedBy, watermark: EventTime, now: WallTime) {
        if self.status.seal.is_none() {
            self.status.seal = Some(Seal { by, at: now.max(self.window.end.on_the_clock()), watermark });
            self.schedule.retries = 0;
        }
    }

    /// Keeps what the job counted for this window, or for a part of it, whatever sealed it.
    pub fn count(&mut self, close: &Close, now: WallTime) {
        let status = &mut self.status;
        if close.window == self.window {
            status.counted_rows = close.row_count.max(status.counted_rows);
            status.offsets = close.offsets.clone();
        } else if let Some(rows) = close.row_count.filter(|_| close.window.hull(self.window) == self.window) {
            status.counted_rows = Some(status.counted_rows.unwrap_or(0).saturating_add(rows));
        } else {
            return;
        }
        let found_empty = status.result.as_ref().is_some_and(|result| result.comparison.source_rows == 0);
        if found_empty && close.row_count > Some(0) {
            self.schedule.clearance.revoke();
            self.request(now);
        }
    }

    /// When heartbeats may close the window. Until then the job's own close, with its watermark, may still come.
    pub(super) fn heartbeat_time(&self, context: &Context<'_>) -> WallTime {
        self.settled_at(context.rule).max(self.window.end.on_the_clock() + context.rule.deadline / 2)
    }

    pub(super) fn seal_if_due(&mut self, context: &Context<'_>) {
        let Context { now, rule, source, .. } = *context;
        if rule.closed_by == ClosedBy::Clock && now >= self.window.end.on_the_clock() {
            self.seal(SealedBy::Clock, self.window.end, now);
        } else if now >= self.heartbeat_time(context) && source.is_drained_after(self.settled_at(rule), now, rule) {
            self.seal(SealedBy::Heartbeat, self.window.end, now);
        }
    }
}
