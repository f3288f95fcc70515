// The programs that need the newest client-go, which cannot share a go.mod with the API server of
// the module above.
module kinformer/conformance/peers

go 1.27.0

toolchain go1.27.3

require (
	k8s.io/apimachinery v0.38.0
	k8s.io/client-go v0.38.0
)
