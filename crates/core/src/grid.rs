//! Windows, and the boundaries that cut business time into them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Duration, EventTime, Zone};

const INSTANT: Duration = Duration(1);

/// `[start, end)` in business time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    pub start: EventTime,
    pub end: EventTime,
}

impl Window {
    pub fn contains(self, time: EventTime) -> bool {
        self.start <= time && time < self.end
    }

    pub fn widened(self, by: Duration) -> Self {
        Self { start: self.start - by, end: self.end + by }
    }

    /// The smallest range that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// "10:00–10:05" as people in `zone` would say it, with seconds or dates only where they matter.
    pub fn label(self, zone: Zone) -> String {
        let format = match self.end - self.start {
            length if length >= Duration::hours(12) => "%Y-%m-%d %H:%M",
            _ if [self.start, self.end].iter().any(|time| time.0 % Duration::minutes(1).0 != 0) => "%H:%M:%S",
            _ => "%H:%M",
        };
        format!("{}–{}", zone.local(self.start).format(format), zone.local(self.end).format(format))
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}, {})", self.start, self.end)
    }
}

/// Cuts time into windows with no gap or overlap, whatever the clocks do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    pub size: Duration,
    /// Boundaries fall where this zone's clocks show a multiple of `size`.
    pub zone: Zone,
    /// Zones in which a side keeps local times. Such a side cannot tell the two passes through a
    /// repeated hour apart, so no boundary falls inside them.
    pub local_zones: Vec<Zone>,
}

impl Grid {
    pub fn window_at(&self, time: EventTime) -> Window {
        let mut start = self.aligned_at_or_before(time);
        while self.splits_repeated_hour(start) {
            start = self.aligned_at_or_before(start - INSTANT);
        }
        let mut end = self.aligned_after(time);
        while self.splits_repeated_hour(end) {
            end = self.aligned_after(end);
        }
        Window { start, end }
    }

    /// Whether the window holds several ordinary ones, because the clocks went back in it.
    pub fn is_merged(&self, window: Window) -> bool {
        self.aligned_after(window.start) < window.end
    }

    /// The first boundary of both grids at or after `time`, within `limit` windows of the coarser.
    pub fn shared_boundary(&self, other: &Self, time: EventTime, limit: usize) -> Option<EventTime> {
        let (coarse, fine) = if self.size >= other.size { (self, other) } else { (other, self) };
        let first = coarse.window_at(time - INSTANT).end;
        std::iter::successors(Some(first), |boundary| Some(coarse.window_at(*boundary).end))
            .take(limit)
            .find(|boundary| fine.window_at(*boundary).start == *boundary)
    }

    fn splits_repeated_hour(&self, boundary: EventTime) -> bool {
        self.local_zones.iter().any(|zone| zone.is_ambiguous_at(boundary) && zone.is_ambiguous_at(boundary - INSTANT))
    }

    fn cell(&self, time: EventTime) -> i64 {
        (time + self.zone.offset_at(time)).0.div_euclid(self.size.0)
    }

    fn cell_changes_at(&self, time: EventTime) -> bool {
        self.cell(time) != self.cell(time - INSTANT)
    }

    fn aligned_after(&self, mut time: EventTime) -> EventTime {
        loop {
            let offset = self.zone.offset_at(time);
            let boundary = EventTime(0) + self.size * (self.cell(time) + 1) - offset;
            if self.zone.offset_at(boundary) == offset {
                return boundary;
            }
            time = self.zone.transition(time, boundary);
            if self.cell_changes_at(time) {
                return time;
            }
        }
    }

    fn aligned_at_or_before(&self, mut time: EventTime) -> EventTime {
        loop {
            let offset = self.zone.offset_at(time);
            let boundary = EventTime(0) + self.size * self.cell(time) - offset;
            if self.zone.offset_at(boundary - INSTANT) == offset {
                return boundary;
            }
            let transition = self.zone.transition(boundary - INSTANT, time);
            if self.cell_changes_at(transition) {
                return transition;
            }
            time = transition - INSTANT;
        }
    }
}

/// The grids that a check has had, each from the boundary at which it took over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calendar {
    first: Grid,
    changes: Vec<(EventTime, Grid)>,
}

impl Calendar {
    /// How many windows ahead a shared boundary is looked for.
    const SHARED_BOUNDARY_LIMIT: usize = 10_000;

    pub fn new(grid: Grid) -> Self {
        Self { first: grid, changes: Vec::new() }
    }

    pub fn grid_at(&self, time: EventTime) -> &Grid {
        self.changes.iter().rev().find(|(from, _)| *from <= time).map_or(&self.first, |(_, grid)| grid)
    }

    pub fn window_at(&self, time: EventTime) -> Window {
        let mut window = self.grid_at(time).window_at(time);
        if let Some((from, _)) = self.changes.iter().rev().find(|(from, _)| *from <= time) {
            window.start = window.start.max(*from);
        }
        window
    }

    /// The windows that overlap `range`, in order.
    pub fn windows_in(&self, range: Window) -> impl Iterator<Item = Window> + '_ {
        std::iter::successors(Some(self.window_at(range.start)), |window| Some(self.window_at(window.end)))
            .take_while(move |window| window.start < range.end)
    }

    /// Adopts `grid` at the first shared boundary at or after `not_before`, itself a boundary. Grids that share none,
    /// such as days in two zones, change over at once with one short window.
    pub fn change(&mut self, grid: Grid, not_before: EventTime) {
        self.changes.retain(|(from, _)| *from < not_before);
        let current = self.grid_at(not_before);
        if *current != grid {
            let from = current.shared_boundary(&grid, not_before, Self::SHARED_BOUNDARY_LIMIT).unwrap_or(not_before);
            self.changes.push((from, grid));
        }
    }

    pub fn latest(&self) -> &Grid {
        self.changes.last().map_or(&self.first, |(_, grid)| grid)
    }
}

#[cfg(test)]
#[path = "grid_tests.rs"]
mod tests;
