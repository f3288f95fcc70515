//! An indexed cache of Kubernetes objects, with read-your-writes tracking.
