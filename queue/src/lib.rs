//! DeltaFIFO, AtomicFIFO and a rate-limited work queue for Kubernetes controllers.
