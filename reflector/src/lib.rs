//! Lists and watches a Kubernetes resource into any sink, resuming and relisting as needed.
