// Command replay is the server of benches/compare. It plays one history of pods to one client after
// another, over TLS on loopback.
//
// It prints a line of JSON when ready, then answers each line of standard input with another:
//
//	reset [1]    start over, with every pod at its first version; with 1, obey shardSelector
//	play RATE    publish the events, RATE a second, or at once for 0
//	expire       change more pods unseen, and answer watches with 410
//	served       has the client been sent everything, and how?
//	expect I N   what a cache of shard I of N must hold now
//	published    when each paced event was published
//
// With -real it serves nothing: it answers "expect" about the pods of the real server of
// -kubeconfig, and creates the pods there on "load".
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"kinformer/conformance/internal/corpus"
)

// commands answers one line of standard input.
type commands func(verb string, numbers [2]int) (any, error)

func main() {
	log.SetFlags(0)
	log.SetPrefix("replay: ")
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	var options corpus.Options
	flag.StringVar(&options.Shapes, "shapes", "", "the folder of captured pods")
	flag.IntVar(&options.Pods, "pods", 0, "how many pods")
	flag.IntVar(&options.Events, "events", 0, "how many events")
	flag.IntVar(&options.PodsPerOwner, "pods-per-owner", 0, "the size of every workload; 0 for varied sizes")
	flag.BoolVar(&options.MixedPhases, "mixed-phases", false, "start with pending, crashing and finished pods too")
	encodings := flag.String("encodings", "json,protobuf", "the encodings to prepare")
	scratch := flag.String("scratch", "", "a folder on disk for the encoded pods")
	kubeconfig := flag.String("kubeconfig", "", "where to write the server's kubeconfig")
	isReal := flag.Bool("real", false, "read -kubeconfig, and use its server")
	flag.Parse()
	if options.Pods < 1 {
		return fmt.Errorf("-pods must be at least 1")
	}

	var (
		answer commands
		ready  summary
		err    error
	)
	if *isReal {
		answer, err = connect(*kubeconfig, options)
	} else {
		var h *history
		if h, err = record(options, strings.Split(*encodings, ","), *scratch); err != nil {
			return err
		}
		ready = h.summary()
		answer, err = serve(h, *kubeconfig)
	}
	if err != nil {
		return err
	}

	output := json.NewEncoder(os.Stdout)
	err = output.Encode(ready)
	for input := bufio.NewScanner(os.Stdin); err == nil && input.Scan(); {
		var reply any
		if reply, err = obey(answer, input.Text()); err == nil {
			err = output.Encode(reply)
		}
	}
	return err
}

func obey(answer commands, line string) (any, error) {
	words := strings.Split(line, " ")
	var numbers [2]int
	for i, word := range words[1:] {
		number, err := strconv.Atoi(word)
		if err != nil || i >= len(numbers) {
			return nil, fmt.Errorf("bad command %q", line)
		}
		numbers[i] = number
	}
	return answer(words[0], numbers)
}
