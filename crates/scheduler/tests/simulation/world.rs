//! The truth: what a pipeline did, drawn from a seed. It uses nothing of tieout's. Times are UTC microseconds.

use std::ops::Range;

use fastrand::Rng;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const NEVER: i64 = i64::MAX;
/// A healthy pipeline lands every change within this.
pub const HEALTHY_DELAY: i64 = 5 * SECOND;
const JOB_LAG: i64 = 2 * SECOND;

/// One version of an order.
#[derive(Clone, Debug)]
pub struct Change {
    pub amount: i64,
    /// In the source; `NEVER` for a row that only the target has.
    pub committed: i64,
    /// In the target.
    pub landed: i64,
    /// The sink's own stamp, which can be well before the row is visible.
    pub written: i64,
}

#[derive(Clone, Debug)]
pub struct Order {
    pub key: String,
    pub time: i64,
    pub changes: Vec<Change>,
    /// Its first version was dropped or held back on its own, and not by an outage.
    pub was_mishandled: bool,
}

impl Order {
    pub fn in_source(&self, at: i64) -> Option<&Change> {
        self.changes.iter().rfind(|change| change.committed <= at)
    }

    pub fn in_target(&self, at: i64) -> Option<&Change> {
        self.changes.iter().rfind(|change| change.landed <= at)
    }
}

#[derive(Clone, Debug)]
pub struct Outage {
    pub during: Range<i64>,
    /// Afterwards the job reads this many seconds of backlog in a second.
    pub catch_up_speed: i64,
    /// The job is dead, rather than stuck and saying so.
    pub is_silent: bool,
}

#[derive(Clone, Debug)]
pub struct World {
    pub window: i64,
    pub deadline: i64,
    pub settle: i64,
    pub loss_after: i64,
    pub watch: i64,
    pub closed_by_clock: bool,
    pub sends_progress: bool,
    /// More YAML for the check, and for each side.
    pub settings: [&'static str; 2],
    pub start: i64,
    pub end: i64,
    pub orders: Vec<Order>,
    pub outage: Option<Outage>,
    /// tieout is not running.
    pub downtimes: Vec<Range<i64>>,
    pub failing_reads: Vec<Range<i64>>,
    /// When the rule is edited, and its tolerance from then on.
    pub edits: Vec<(i64, i64)>,
    /// A run reads the target this long after the source.
    pub read_gap: i64,
}

impl World {
    pub fn healthy(start: i64, end: i64) -> Self {
        Self {
            window: MINUTE,
            deadline: 30 * SECOND,
            settle: 0,
            loss_after: 2 * MINUTE,
            watch: 2 * MINUTE,
            closed_by_clock: false,
            sends_progress: true,
            settings: ["", ""],
            start,
            end,
            orders: Vec::new(),
            outage: None,
            downtimes: Vec::new(),
            failing_reads: Vec::new(),
            edits: Vec::new(),
            read_gap: 0,
        }
    }

    /// Faults stop in time for everything that follows from them to happen. One seed in five has none.
    pub fn from_seed(rng: &mut Rng) -> Self {
        let start = 1_772_445_600 * SECOND + rng.i64(0..MINUTE);
        let faults_end = start + 8 * MINUTE;
        let mut world = Self::healthy(start, start + 24 * MINUTE);
        world.settle = rng.i64(0..2) * 4 * SECOND;
        world.closed_by_clock = rng.u8(..4) == 0;
        world.sends_progress = !world.closed_by_clock && rng.u8(..3) > 0;
        world.read_gap = rng.i64(0..2) * rng.i64(0..SECOND);
        let is_faulty = rng.u8(..5) > 0;
        let stretch = |rng: &mut Rng, longest: i64| {
            let from = rng.i64(start + SECOND..faults_end - longest);
            from..from + rng.i64(1..longest)
        };
        if is_faulty && rng.bool() {
            world.outage = Some(Outage {
                during: stretch(rng, 5 * MINUTE),
                catch_up_speed: rng.i64(2..10),
                is_silent: rng.bool(),
            });
        }
        if is_faulty {
            world.downtimes = (0..rng.u8(..3)).map(|_| stretch(rng, 3 * MINUTE)).collect();
            world.failing_reads = (0..rng.u8(..3)).map(|_| stretch(rng, 2 * MINUTE)).collect();
        }
        world.edits = (0..rng.u8(..3)).map(|_| (rng.i64(start..faults_end), rng.i64(0..2) * 5)).collect();
        world.edits.sort();

        for window in (start / MINUTE - 1..world.end / MINUTE).map(|minute| minute * MINUTE) {
            // A clock cannot tell an outage from a loss in a source that has gone quiet.
            for _ in 0..rng.u8(u8::from(world.closed_by_clock)..5) {
                let edges = [window, window + MINUTE - 1];
                let time = if rng.u8(..8) == 0 { edges[rng.usize(..2)] } else { window + rng.i64(0..MINUTE) };
                world.add_order(time, rng);
                if time < faults_end {
                    world.update_last_order(is_faulty, rng);
                }
                if is_faulty && time < faults_end && rng.u8(..8) == 0 {
                    world.mishandle_last_order(rng);
                }
            }
        }
        world
    }

    /// When the job has read what the source committed at `committed`.
    pub fn read_by_job(&self, committed: i64) -> i64 {
        match &self.outage {
            Some(Outage { during, catch_up_speed, .. }) if committed + JOB_LAG > during.start => {
                (committed + JOB_LAG).max(during.end + (committed + JOB_LAG - during.start) / catch_up_speed)
            }
            _ => committed + JOB_LAG,
        }
    }

    /// The commit time that the job has reached, and whether it is behind.
    pub fn position(&self, now: i64) -> (i64, bool) {
        let reached = match &self.outage {
            Some(Outage { during, catch_up_speed, .. }) => {
                now.min(during.start + (now - during.end).max(0) * catch_up_speed)
            }
            None => now,
        };
        (reached - JOB_LAG, reached < now)
    }

    fn change(&self, amount: i64, committed: i64, rng: &mut Rng) -> Change {
        let landed = self.read_by_job(committed) + rng.i64(0..HEALTHY_DELAY - JOB_LAG);
        Change { amount, committed, landed, written: landed }
    }

    pub fn add_order(&mut self, time: i64, rng: &mut Rng) {
        let changes = vec![self.change(100, time + rng.i64(0..=self.settle), rng)];
        self.orders.push(Order { key: format!("order-{}", self.orders.len()), time, changes, was_mishandled: false });
    }

    /// A few refunds or a burst of them, early or long after the window. In a faulty world the last may never sync.
    fn update_last_order(&mut self, is_faulty: bool, rng: &mut Rng) {
        let Some(mut order) = self.orders.pop() else { return };
        let (count, longest_gap) = [(0, 1), (0, 1), (1, 5 * MINUTE), (2, MINUTE), (40, 3 * SECOND)][rng.usize(..5)];
        for _ in 0..count {
            let last = &order.changes[order.changes.len() - 1];
            let change =
                self.change(last.amount + [3, 50][rng.usize(..2)], last.committed + rng.i64(1..=longest_gap), rng);
            order.changes.push(Change { landed: change.landed.max(last.landed), ..change });
        }
        if is_faulty && count > 0 && rng.u8(..8) == 0 {
            order.changes[count].landed = NEVER;
        }
        self.orders.push(order);
    }

    fn mishandle_last_order(&mut self, rng: &mut Rng) {
        let Some(order) = self.orders.last_mut() else { return };
        order.changes.truncate(1);
        order.was_mishandled = true;
        let first = &mut order.changes[0];
        match rng.u8(..5) {
            0 => first.landed = NEVER,
            1 => first.committed = NEVER,
            2 => first.landed += rng.i64(0..5 * MINUTE),
            _ => {
                first.landed += rng.i64(0..5 * MINUTE);
                first.written = first.landed;
            }
        }
    }

    pub fn orders_in(&self, window: Range<i64>) -> impl Iterator<Item = &Order> {
        self.orders.iter().filter(move |order| window.contains(&order.time))
    }

    pub fn is_down(&self, at: i64) -> bool {
        self.downtimes.iter().any(|downtime| downtime.contains(&at))
    }

    pub fn cannot_be_read(&self, at: i64) -> bool {
        self.failing_reads.iter().any(|stretch| stretch.contains(&at))
    }

    pub fn configuration(&self, tolerance: i64) -> String {
        let Self { window, deadline, settle, loss_after, watch, settings: [check, side], .. } = self;
        let closed_by = if self.closed_by_clock { "clock" } else { "flink" };
        format!(
            "connections: {{ any: {{ type: files, path: ., max_concurrency: 4 }} }}
checks:
  payments: {{ window: {window}us, deadline: {deadline}us, settle: {settle}us, loss_after: {loss_after}us,
    watch: {watch}us, closed_by: {closed_by}, key: [order_id], tolerance: {{ amount: {tolerance} }}, {check}
    source: {{ {side} connection: any, table: s, time: t, version: v }},
    target: {{ {side} connection: any, table: t, time: t, version: v, written_at: w }} }}"
        )
    }
}
