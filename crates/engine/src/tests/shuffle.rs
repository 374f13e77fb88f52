//! Nothing is concluded from messages of which any is missing.

use std::sync::Arc;

use arrow::array::Int64Array;
use futures::StreamExt;
use tieout_core::{PerSide, Rule, SideName};
use tokio::sync::mpsc::{Receiver, channel};

use super::{batch, engine, names, schemas, table};
use crate::{Error, Listing, Message, Report, Result, Terms};

const TASKS: usize = 2;

fn drain(receiver: &mut Receiver<(usize, Vec<Message>)>) -> Vec<(usize, Message)> {
    std::iter::from_fn(|| receiver.try_recv().ok())
        .flat_map(|(to, pile)| pile.into_iter().map(move |it| (to, it)))
        .collect()
}

/// Compares keys 0 to 5 with 1 to 6. `arrives` says whether each message does.
async fn compare(mut arrives: impl FnMut() -> bool) -> Result<Report> {
    let (engine, listing) = (engine(), Listing::Smallest(9));
    let keys = |first: i64| table(&batch(vec![("id", Arc::new(Int64Array::from_iter_values(first..first + 3)))]), 9);
    let pairing = engine.pair(&Rule { key: names(&["id"]), ..Rule::default() }, schemas(&[keys(0), keys(0)]))?;
    let terms = Terms::new(&pairing, listing, TASKS);
    let (sender, mut receiver) = channel(1_000);
    let mut inboxes: [PerSide<Vec<Result<Message>>>; TASKS] = Default::default();
    for (side, task) in SideName::BOTH.into_iter().flat_map(|side| (0..TASKS).map(move |task| (side, task))) {
        engine.send_rows(&terms, (side, task), Some(keys(side as i64 + 3 * task as i64)), &sender).await?;
        drain(&mut receiver).into_iter().filter(|_| arrives()).for_each(|(to, it)| inboxes[to][side].push(Ok(it)));
    }
    for (task, inbox) in inboxes.into_iter().enumerate() {
        engine.match_rows(&terms, task, inbox.map(|messages| futures::stream::iter(messages).boxed()), &sender).await?;
    }
    let results: Vec<_> = drain(&mut receiver).into_iter().filter(|_| arrives()).map(|(_, it)| Ok(it)).collect();
    engine.gather(&terms, listing, futures::stream::iter(results)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_comparison_that_lacks_any_message_has_no_result() {
    let whole = compare(|| true).await.unwrap().comparison;
    assert_eq!([whole.source_rows, whole.target_rows, whole.difference_count], [6, 6, 2]);
    for lost in 1.. {
        let mut sent = 0;
        let outcome = compare(|| {
            sent += 1;
            sent != lost
        });
        match outcome.await {
            Ok(_) if sent < lost => return assert!(lost > 12),
            outcome => assert!(matches!(outcome, Err(Error::Unavailable(_))), "message {lost}: {outcome:?}"),
        }
    }
}
