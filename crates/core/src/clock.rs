//! A clock that does not follow the machine's when that leaps ahead. An early time only makes windows late; a late one
//! would pass windows that have not happened, and expire what must be kept.

use crate::{Duration, WallTime};

/// A step up to this is an ordinary correction.
const SMALL_STEP: Duration = Duration::seconds(2);
/// A step up to this is believed once it has held for [`PROBATION`]. A longer one takes a restart.
const LONGEST_STEP: Duration = Duration::hours(1);
const PROBATION: Duration = Duration::minutes(10);

#[derive(Clone, Copy, Debug)]
pub struct SteadyClock {
    /// The latest time at which the machine is believed to have started.
    booted_at: WallTime,
    /// The uptime since which the machine's clock has been ahead, and by how much.
    leap: Option<(Duration, Duration)>,
    offset: Duration,
}

impl SteadyClock {
    pub fn new(machine: WallTime, uptime: Duration) -> Self {
        Self { booted_at: machine - uptime, leap: None, offset: Duration::ZERO }
    }

    /// `uptime` is from a clock that cannot be set.
    pub fn read(&mut self, machine: WallTime, uptime: Duration) -> WallTime {
        let offset = machine - (self.booted_at + uptime);
        let same_leap = self.leap.filter(|(_, by)| (offset - *by).0.abs() <= SMALL_STEP.0);
        let (since, by) = same_leap.unwrap_or((uptime, offset));
        let is_believed = offset <= SMALL_STEP || offset <= LONGEST_STEP && uptime - since >= PROBATION;
        if is_believed && offset > Duration::ZERO {
            self.booted_at = machine - uptime;
        }
        self.leap = (!is_believed).then_some((since, by));
        self.offset = machine - (self.booted_at + uptime);
        machine.min(self.booted_at + uptime)
    }

    /// How far the machine's clock has been set ahead, or back, as of the last reading.
    pub fn offset(&self) -> Duration {
        self.offset
    }

    pub fn warning(&self) -> Option<String> {
        let size = Duration::seconds(self.offset.0.abs() / Duration::seconds(1).0);
        match self.leap {
            Some(_) => Some(format!(
                "the machine's clock leapt {size} ahead, and tieout has not followed; if it is right, restart tieout"
            )),
            None if size >= Duration::minutes(1) => Some(format!(
                "the machine's clock was set back by {size}, so windows are held up; if it is right, restart tieout"
            )),
            None => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: WallTime = WallTime(1_772_445_600_000_000);

    /// How far from the true time each reading is, for the machine's error at each minute.
    fn errors(steps: &[(i64, Duration)]) -> Vec<Duration> {
        let mut clock = SteadyClock::new(START, Duration::ZERO);
        let read = |(minute, error): &(i64, Duration)| {
            let truth = START + Duration::minutes(*minute);
            clock.read(truth + *error, Duration::minutes(*minute)) - truth
        };
        steps.iter().map(read).collect()
    }

    #[test]
    fn a_leap_ahead_is_not_followed_and_a_step_back_is() {
        let year = Duration::days(365);
        let back = Duration::ZERO - Duration::days(365);
        let none = Duration::ZERO;
        assert_eq!(
            errors(&[(1, year), (600, year), (601, none), (602, back), (700, none)]),
            [none, none, none, back, none]
        );
    }

    #[test]
    fn a_short_step_is_believed_once_it_has_held() {
        let step = Duration::minutes(5);
        let second = Duration::seconds(1);
        let none = Duration::ZERO;
        assert_eq!(
            errors(&[(1, step), (10, step), (11, step), (12, step + second)]),
            [none, none, step, step + second]
        );
        assert_eq!(errors(&[(1, step), (6, none), (7, step), (16, step)]), [none; 4]);
    }
}
