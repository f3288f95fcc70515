//! DeltaFIFO, AtomicFIFO and a rate-limited work queue for Kubernetes controllers.

/// Implements `Debug` without a bound on the type parameter, and without taking a lock.
macro_rules! opaque_debug {
    ($($name:ident),+) => {$(
        impl<T> std::fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}

mod atomic;
mod histogram;
mod pipe;

pub use atomic::{AtomicFifo, AtomicHandle, AtomicSink, Batch};
pub use histogram::Histogram;
