//! The tasks that run only on the leader. A *term* lasts from winning the Lease to losing it.

use std::sync::Arc;

use super::start::{Start, start_task};
use crate::{BoxError, Context, Error, ErrorKind};

pub(super) fn in_one_term<F>(
    name: &str,
    task: impl FnOnce(Context) -> F + Send + 'static,
) -> Start<()>
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let (start, name) = (start_task(name, false, task), name.to_owned());
    Box::new(|shared| {
        Box::pin(async move {
            let permit = tokio::select! {
                biased;
                permit = shared.fence.opened() => permit,
                () = shared.stopped() => return Ok(()),
            };
            let outcome = permit.admit(start(Arc::clone(&shared))).await;
            // An elector that does not stand by fails the manager itself, and knows the cause.
            if outcome.is_none() && shared.stands_by() && !*shared.stopping.borrow() {
                let message = format!(
                    "lost the lease, which cancelled the task {name:?}; to go on as a standby, make \
                     that a restartable_task"
                );
                return Err(Error::new(ErrorKind::LeadershipLost, message));
            }
            outcome.unwrap_or(Ok(()))
        })
    })
}

pub(super) fn in_each_term<F>(
    name: &str,
    task: impl Fn(Context) -> F + Send + Sync + 'static,
) -> Start<()>
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let (task, name) = (Arc::new(task), name.to_owned());
    Box::new(|shared| {
        Box::pin(async move {
            loop {
                let permit = tokio::select! {
                    biased;
                    () = shared.stopped() => return Ok(()),
                    permit = shared.fence.opened() => permit,
                };
                let task = Arc::clone(&task);
                let start = start_task(&name, false, move |context| task(context));
                let term = async {
                    start(Arc::clone(&shared)).await?;
                    shared.stopped().await;
                    Ok::<(), Error>(())
                };
                permit.admit(term).await.transpose()?;
            }
        })
    })
}
