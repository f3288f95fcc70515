// Command shardoracle says what the API server's own code makes of shard selectors.
//
// It reads JSON questions from standard input, and writes one line of JSON for each.
package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/sharding"
)

type question struct {
	Selector string              `json:"selector"`
	Objects  []metav1.ObjectMeta `json:"objects"`
}

// answer holds either why the selector is refused, or its echo and which objects it matches.
type answer struct {
	Error   string `json:"error,omitempty"`
	Printed string `json:"printed,omitempty"`
	Matches []bool `json:"matches"`
}

func ask(q question) (answer, error) {
	selector, err := sharding.Parse(q.Selector)
	if err != nil {
		return answer{Error: err.Error()}, nil
	}
	matches := make([]bool, len(q.Objects))
	for i, meta := range q.Objects {
		if matches[i], err = selector.Matches(&metav1.PartialObjectMetadata{ObjectMeta: meta}); err != nil {
			return answer{}, err
		}
	}
	return answer{Printed: selector.String(), Matches: matches}, nil
}

func run(in *json.Decoder, out *json.Encoder) error {
	for {
		var q question
		if err := in.Decode(&q); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		a, err := ask(q)
		if err != nil {
			return err
		}
		if err := out.Encode(a); err != nil {
			return err
		}
	}
}

func main() {
	if err := run(json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)); err != nil {
		log.Fatal(err)
	}
}
