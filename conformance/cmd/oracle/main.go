// Command oracle says what client-go does with sequences of steps, for tests/oracle to compare.
//
//	oracle delta|atomic|indexer|workqueue|selector|version
//
// Each line of input is one sequence: a JSON array of steps, which start from a fresh state. Each
// line of output is a JSON array with one string per step. Nothing here makes up for a difference
// between client-go and kinformer: the tests do that, where it can be seen.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

type object = metav1.PartialObjectMetadata

// A step has an Op, and those other fields that the Op needs.
type step struct {
	Op      string
	Object  *object
	Objects []*object
	Version string
	Other   string
	Key     string
	Index   string
	Text    string
	Labels  []map[string]string
	Number  int
	Delay   time.Duration
	Limits  *limits
	// After is the time that passes before the step.
	After time.Duration
}

var subjects = map[string]func([]step) []string{
	"delta":     deltaFIFO,
	"atomic":    atomicFIFO,
	"indexer":   indexer,
	"workqueue": workQueue,
	"selector":  selector,
	"version":   version,
}

func main() {
	if len(os.Args) != 2 || subjects[os.Args[1]] == nil {
		log.Fatal("usage: oracle delta|atomic|indexer|workqueue|selector|version")
	}

	// The work queue needs virtual time, which Go gives only to tests. So this runs as one,
	// and exits before the test runner can print its verdict among the answers.
	test := func(t *testing.T) {
		synctest.Test(t, func(*testing.T) { serve(subjects[os.Args[1]], os.Stdin, os.Stdout) })
		os.Exit(0)
	}
	testing.Main(nil, []testing.InternalTest{{Name: "oracle", F: test}}, nil, nil)
}

func serve(subject func([]step) []string, in io.Reader, out io.Writer) {
	decoder, encoder := json.NewDecoder(in), json.NewEncoder(out)
	decoder.DisallowUnknownFields()
	for {
		var steps []step
		err := decoder.Decode(&steps)
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		check(encoder.Encode(subject(steps)))
	}
}

func each(steps []step, answer func(step) string) []string {
	answers := make([]string, len(steps))
	for i, s := range steps {
		answers[i] = answer(s)
	}
	return answers
}

// brief writes an object as key:uid@version.
func brief(item any) string {
	o := item.(*object)
	return fmt.Sprintf("%s:%s@%s", cache.MetaObjectToName(o), o.UID, o.ResourceVersion)
}

func mapped[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
