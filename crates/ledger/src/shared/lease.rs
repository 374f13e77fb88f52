//! The right to write. PostgreSQL's clock says when a lease has ended, and the epoch in each write makes that safe whatever any clock
//! says. The holder's own clock only stops it from answering out of a copy that may be stale.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::postgres::{Postgres, Session};
use crate::{Error, Result};

const RENEWALS_PER_LEASE: u32 = 8;
/// The holder stops at this share of its lease, in case its clock is slow.
const TRUSTED_SHARE: f64 = 0.9;

/// Taking the lease changes both heads in the same statement, so no write of the last leader can come after it.
const TAKE: &str = "
    WITH taken AS (
      UPDATE tieout_lease SET epoch = epoch + 1, term = $1, holder = $2, is_being_moved = $4,
        expires_at = clock_timestamp() + $3 * interval '1 second'
      WHERE expires_at <= clock_timestamp()
        AND CASE WHEN $4 THEN is_being_moved OR NOT EXISTS (SELECT FROM tieout_heads WHERE version > 0) ELSE NOT is_being_moved END
      RETURNING epoch),
    fenced AS (UPDATE tieout_heads SET epoch = taken.epoch, term = $1 FROM taken RETURNING name, taken.epoch, version)
    INSERT INTO tieout_terms SELECT name, epoch, $1, $2, clock_timestamp(), version FROM fenced RETURNING epoch";
const RENEW: &str =
    "UPDATE tieout_lease SET expires_at = clock_timestamp() + $2 * interval '1 second' WHERE term = $1 RETURNING 1";

/// Who has the lease.
#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    Process(String),
    /// `tieout migrate`, which may have stopped part of the way.
    Migration,
}

pub(super) fn holder(session: &Session) -> Result<Option<Holder>> {
    let sql = "SELECT is_being_moved, holder, expires_at > clock_timestamp() FROM tieout_lease";
    let lease = session.query_one(sql, vec![])?;
    if lease.try_get(0)? {
        return Ok(Some(Holder::Migration));
    }
    Ok(lease.try_get::<_, bool>(2)?.then_some(Holder::Process(lease.try_get(1)?)))
}

/// It is renewed until it is lost or dropped. Once lost, it is never held again.
pub struct Lease {
    pub epoch: i64,
    pub(super) term: String,
    pub time: Duration,
    session: Session,
    state: Mutex<State>,
}

struct State {
    /// Or why it was lost.
    held_until: Result<Instant, String>,
    last_fault: Option<Error>,
}

impl Lease {
    /// With `is_migration`, only a ledger that is empty, or that an earlier migration left unfinished, is taken.
    pub(super) fn take(
        postgres: &Postgres,
        holder: &str,
        time: Duration,
        is_migration: bool,
    ) -> Result<Option<Arc<Self>>> {
        let session = postgres.session_for_lease(time / 2)?;
        let (term, asked_at) = (format!("{:032x}", fastrand::u128(..)), Instant::now());
        let parameters = vec![term.as_str().into(), holder.into(), time.as_secs_f64().into(), is_migration.into()];
        let Some(taken) = session.query(TAKE, parameters)?.pop() else { return Ok(None) };
        let state = State { held_until: Ok(asked_at + time.mul_f64(TRUSTED_SHARE)), last_fault: None };
        let lease = Arc::new(Self { epoch: taken.try_get(0)?, term, time, session, state: Mutex::new(state) });
        let renewed = Arc::downgrade(&lease);
        let renewing = std::thread::Builder::new().name("tieout-lease".into()).spawn(move || renew(&renewed, time));
        renewing.map_err(|error| Error::Unreachable(format!("a thread cannot be started: {error}")))?;
        Ok(Some(lease))
    }

    /// Why this process may no longer lead, if it may not.
    pub fn why_lost(&self) -> Option<String> {
        let state = &mut *self.state.lock();
        if state.held_until.as_ref().is_ok_and(|until| Instant::now() >= *until) {
            let fault = state.last_fault.as_ref().map(|fault| format!(": {fault}")).unwrap_or_default();
            state.held_until = Err(format!("its lease was not renewed in time{fault}"));
        }
        state.held_until.clone().err()
    }

    pub fn check(&self) -> Result<()> {
        self.why_lost().map_or(Ok(()), |why| Err(Error::Unreachable(format!("this tieout has stopped leading: {why}"))))
    }

    pub(super) fn lose(&self, why: &str) {
        let state = &mut *self.state.lock();
        if state.held_until.is_ok() {
            state.held_until = Err(why.to_owned());
        }
    }

    /// Lets a standby take over at once. If PostgreSQL cannot be told, it waits for the lease's end.
    pub fn hand_over(&self) {
        self.lose("it has handed its lease over");
        let end = "UPDATE tieout_lease SET expires_at = '-infinity', term = '' WHERE term = $1";
        let _ = self.session.query(end, vec![self.term.as_str().into()]);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.hand_over();
    }
}

fn renew(lease: &Weak<Lease>, time: Duration) {
    loop {
        std::thread::sleep(time / RENEWALS_PER_LEASE);
        let Some(lease) = lease.upgrade().filter(|lease| lease.why_lost().is_none()) else { return };
        let asked_at = Instant::now();
        match lease.session.query(RENEW, vec![lease.term.as_str().into(), time.as_secs_f64().into()]) {
            Ok(renewed) if renewed.is_empty() => lease.lose("another process has taken its lease"),
            Ok(_) => {
                let state = &mut *lease.state.lock();
                state.held_until.iter_mut().for_each(|until| *until = asked_at + time.mul_f64(TRUSTED_SHARE));
                state.last_fault = None;
            }
            Err(fault) => lease.state.lock().last_fault = Some(fault),
        }
    }
}
