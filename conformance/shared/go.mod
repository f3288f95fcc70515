// What the programs of both other modules use. It needs nothing of Kubernetes, so it suits either.
module kinformer/conformance/shared

go 1.26.0
