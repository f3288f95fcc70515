//! Kubernetes shard selectors: parse, print, match and split.
