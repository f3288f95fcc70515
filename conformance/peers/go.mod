// The programs that need the newest client-go, which cannot share a go.mod with the API server of
// the module above.
module kinformer/conformance/peers

go 1.27.0

toolchain go1.27.3

require (
	k8s.io/apimachinery v0.38.0
	k8s.io/client-go v0.38.0
)

require (
	github.com/fxamacker/cbor/v2 v2.9.4 // indirect
	github.com/x448/float16 v0.8.4 // indirect
	gopkg.in/inf.v0 v0.9.1 // indirect
	sigs.k8s.io/json v0.0.0-20250730193827-2d320260d730 // indirect
)
