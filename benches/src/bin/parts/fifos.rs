//! Both FIFOs. One task pushes a list or a burst and then pops it, so neither side pays for a wake-up.

use std::future::poll_fn;

use kinformer::queue::{AtomicFifo, Batch, Delta, DeltaFifo};
use kinformer::watch::{Change, Sink};
use kinformer_benches::Result;

use crate::history::{History, Pod};
use crate::part::Tally;

const UNEXPECTED: &str = "a FIFO gave what the history does not have";

pub(crate) async fn delta(history: &History, rounds: usize) -> Result<Tally> {
    let mut tally = Tally::default();
    for _ in 0..rounds {
        let (sink, mut fifo) = DeltaFifo::new();
        let pop = async |tally: &mut Tally| {
            for delta in fifo.pop().await.ok_or(UNEXPECTED)? {
                match delta {
                    Delta::Added(pod) | Delta::Updated(pod) | Delta::Replaced(pod) => {
                        see(tally, &pod, false);
                    }
                    Delta::Deleted { object, .. } => see(tally, &object, true),
                    Delta::Sync(_) | Delta::Undecodable(_) => return Err(UNEXPECTED.into()),
                }
            }
            Ok(())
        };
        pump(history, &mut tally, sink, pop).await?;
    }
    Ok(tally)
}

pub(crate) async fn atomic(history: &History, rounds: usize) -> Result<Tally> {
    let mut tally = Tally::default();
    for _ in 0..rounds {
        let (sink, mut fifo) = AtomicFifo::new();
        let pop = async |tally: &mut Tally| {
            let Some(Batch::Changes(changes)) = fifo.pop().await else {
                return Err(UNEXPECTED.into());
            };
            for change in changes {
                match change {
                    Change::Put(pod) => see(tally, &pod, false),
                    Change::Delete(gone) => see(tally, gone.object().ok_or(UNEXPECTED)?, true),
                    Change::Replace(list) => {
                        (list.objects().iter()).for_each(|pod| see(tally, pod, false));
                    }
                    Change::Progress(_) | Change::Undecodable(_) => return Err(UNEXPECTED.into()),
                }
            }
            Ok(())
        };
        pump(history, &mut tally, sink, pop).await?;
    }
    Ok(tally)
}

/// Pushes the list and then each burst, and after each pops until all of it has been seen.
async fn pump(
    history: &History,
    tally: &mut Tally,
    mut sink: impl Sink<Pod>,
    mut pop: impl AsyncFnMut(&mut Tally) -> Result<()>,
) -> Result<()> {
    let mut drain = async |pushed: usize| -> Result<()> {
        let end = tally.operations + pushed;
        while tally.operations < end {
            pop(tally).await?;
        }
        Ok(())
    };
    sink.push(history.replace());
    drain(history.list.len()).await?;
    for burst in &history.bursts {
        for event in burst {
            poll_fn(|cx| sink.poll_ready(cx)).await?;
            sink.push(event.change());
        }
        drain(burst.len()).await?;
    }
    Ok(())
}

fn see(tally: &mut Tally, pod: &Pod, is_deleted: bool) {
    tally.operations += 1;
    tally.see(2 * pod.serial + u64::from(is_deleted));
}
