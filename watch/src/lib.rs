//! Kubernetes list and watch vocabulary, selectors, and a streaming decoder without I/O.
