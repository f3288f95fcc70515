// Package proof sums up a set of pods, so that a client's cache can be compared with the server.
package proof

import "hash/fnv"

// Node is the node whose pods a client looks up in its index.
const Node = "worker-0.nodes.example.com"

// Proof is equal for equal sets, in whatever order they were added. benches/src/lib.rs has its twin.
type Proof struct {
	Objects int `json:"objects"`
	// Digest is the wrapping sum of FNV-1a over each "namespace/name@resourceVersion".
	Digest uint64 `json:"digest"`
	// OnNode is the number of pods on Node.
	OnNode int `json:"on_node"`
}

// Add counts one pod, whose key is "namespace/name".
func (p *Proof) Add(key, resourceVersion string) {
	p.Objects++
	p.Digest += Hash(key + "@" + resourceVersion)
}

// Hash is 64-bit FNV-1a.
func Hash(text string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(text))
	return hash.Sum64()
}
