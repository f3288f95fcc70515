//! Benchmarks, and the comparison with client-go and kube-rs.
