//! An in-process Kubernetes API server with faults, for tests.
