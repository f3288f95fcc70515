package main

import (
	"os"
	"testing"

	"k8s.io/client-go/kubernetes/scheme"
)

// BenchmarkDeepCopy is what controller-runtime's cache does for each object that is read. The pod is
// the one that the criterion benchmarks decode.
func BenchmarkDeepCopy(b *testing.B) {
	encoded, err := os.ReadFile("../../../../watch/tests/fixtures/pod-mesh.pb")
	if err != nil {
		b.Fatal(err)
	}
	pod, _, err := scheme.Codecs.UniversalDeserializer().Decode(encoded, nil, nil)
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		pod.DeepCopyObject()
	}
}
