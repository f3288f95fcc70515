//! What a reconcile function returns when it succeeds: controller-runtime's `reconcile.Result`.

use std::time::Duration;

/// When an object that was reconciled without error needs another look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias("Action", "Result"))]
pub enum Next {
    /// When something changes.
    #[doc(alias = "await_change")]
    Done,
    /// When something changes, and after this long in any case.
    #[doc(alias("RequeueAfter", "requeue"))]
    After(Duration),
}
