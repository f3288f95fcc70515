// Command consistency says what client-go's ConsistencyStore does with sequences of steps, for
// tests/oracle to compare. It speaks as cmd/oracle of the module above does.
//
// Each line of input is one sequence: a JSON array of steps, which start from a fresh state. Each
// line of output is a JSON array with one string per step. Nothing here makes up for a difference
// between client-go and kinformer: the tests do that, where it can be seen.
package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/consistency"
)

// A step has an Op, and those other fields that the Op needs.
type step struct {
	Op       string
	Owner    string
	UID      types.UID
	Resource string
	Version  string
}

// A store is all that a ConsistencyStore sees of a cache.Store, which takes the version of its last
// put, delete, bookmark or list. The real one would bring all of k8s.io/api into the build, and
// cmd/oracle compares its version with ours.
type store struct{ version string }

func (s *store) LastStoreSyncResourceVersion() string { return s.version }

func main() {
	decoder, encoder := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	decoder.DisallowUnknownFields()
	for {
		var steps []step
		err := decoder.Decode(&steps)
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		check(encoder.Encode(play(steps)))
	}
}

func play(steps []step) []string {
	stores := map[string]*store{"pods": {}, "deployments.apps": {}}
	tracked := map[schema.GroupResource]consistency.LastSyncRVGetter{}
	for name, store := range stores {
		tracked[schema.ParseGroupResource(name)] = store
	}
	writes := consistency.NewConsistencyStore(tracked)

	answers := make([]string, len(steps))
	for i, s := range steps {
		owner := types.NamespacedName{Name: s.Owner}
		switch s.Op {
		case "wroteAt":
			writes.WroteAt(owner, s.UID, schema.ParseGroupResource(s.Resource), s.Version)
		case "clear":
			writes.Clear(owner, s.UID)
		case "ensureReady":
			answers[i] = verdict(writes.EnsureReady(owner))
		case "put", "delete", "bookmark", "list":
			stores[s.Resource].version = s.Version
		case "wait":
			// It has no clock.
		default:
			log.Fatalf("unknown op %q", s.Op)
		}
	}
	return answers
}

// verdict leaves out which resource is behind, since that depends on the order of a map.
func verdict(err error) string {
	if err != nil {
		return "waits"
	}
	return "ready"
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
