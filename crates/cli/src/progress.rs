//! A progress bar on standard error, if that is a terminal, for work that has taken more than a moment.

use std::pin::pin;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use tieout_engine::Engine;
use tokio::time::timeout;

const MOMENT: Duration = Duration::from_millis(500);
const REDRAW: Duration = Duration::from_millis(100);

/// What is being done, and how many steps are done of how many, if that is known.
pub type Stage = (String, Option<[u64; 2]>);

pub async fn show<T>(work: impl Future<Output = T>, stage: impl Fn() -> Stage) -> T {
    let style = |template| ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let styles = [style("{spinner} {msg} [{elapsed}]"), style("{bar:30} {percent:>3}% {msg} [{elapsed}]")];
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    let mut work = pin!(work);
    let mut wait = MOMENT;
    loop {
        if let Ok(outcome) = timeout(std::mem::replace(&mut wait, REDRAW), &mut work).await {
            return outcome;
        }
        let (message, steps) = stage();
        bar.set_style(styles[usize::from(steps.is_some())].clone());
        if let Some([done, all]) = steps {
            bar.update(|state| {
                state.set_len(all);
                state.set_pos(done);
            });
        }
        bar.set_message(message);
        bar.tick();
    }
}

pub async fn waiting<T>(message: &str, work: impl Future<Output = T>) -> T {
    show(work, || (message.to_owned(), None)).await
}

/// Most tables cannot say how many rows a window has until they have been read.
pub async fn comparing<T>(engine: &Engine, work: impl Future<Output = T>) -> T {
    let stage = || {
        let (rows, buckets) = engine.progress();
        let rows = HumanCount(rows);
        if buckets[0] == 0 {
            (format!("read {rows} rows"), None)
        } else {
            (format!("matching {rows} rows"), Some(buckets))
        }
    };
    show(work, stage).await
}
