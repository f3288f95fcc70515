//! How a manager's controllers, indexes and tasks are started. The builder stores each as a
//! closure, which `run` calls once the manager's shared state is complete.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use kinformer::watch::{Cacheable, Key};

use crate::caches::{Cache, Subset};
use crate::component::Component;
use crate::run::Run;
use crate::shared::{Collector, Shared, TaskFuture};
use crate::{BoxError, Context, Error, ErrorKind};

/// Starts a controller, an index, an export or a task.
pub(super) type Start<T> =
    Box<dyn FnOnce(Arc<Shared>) -> BoxFuture<'static, Result<T, Error>> + Send>;

/// What is left to do for one of those, once its caches have synced.
pub(super) enum Prepared {
    /// What a controller does on the leader.
    Work(TaskFuture),
    /// What a sharded controller does on every replica.
    ShardedWork(TaskFuture),
    Export(Arc<Collector>),
    /// Nothing more is to be done for it, as for an optional controller, which looks after itself.
    Done,
}

/// Starts the cache of a type that the manager itself needs, and waits for it.
pub(super) async fn warm<T: Cacheable>(
    shared: &Arc<Shared>,
    subset: Subset,
) -> Result<Arc<Cache<T>>, Error> {
    let component = Component::new(&shared.name, Arc::clone(shared));
    component
        .warm::<T>(&shared.scheme.kind::<T>(None)?, subset)
        .await
}

pub(super) fn start_task<F>(
    name: &str,
    is_on_every_replica: bool,
    task: impl FnOnce(Context) -> F + Send + 'static,
) -> Start<()>
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let name = name.to_owned();
    Box::new(move |shared| {
        Box::pin(async move {
            let context = Context {
                permit: shared.fence.permit(),
                component: Arc::new(Component::new(&name, shared)),
                bindings: Arc::new([]),
                run: Arc::new(Run::new(Key::new("", &name), 0, None)),
                is_on_every_replica,
            };
            let failed = |error| Error::new(ErrorKind::Task, format!("task {name:?}: {error}"));
            task(context).await.map_err(failed)
        })
    })
}
