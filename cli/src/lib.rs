//! The kinformer command: watch any Kubernetes resource through an informer.
