//! Shared informers for Kubernetes controllers.
