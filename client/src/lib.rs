//! A small Kubernetes HTTP client: kubeconfig, credentials, discovery and writes.
