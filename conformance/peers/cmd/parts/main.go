// Command parts is client-go's side of benches/parts. Each file does what its namesake in
// benches/src/bin/parts does, and must reach the same checksum.
//
// It is run as "parts PART PODS ROUNDS", and prints one line of JSON.
package main

import (
	"encoding/json"
	"log"
	"os"
	"runtime"
	"strconv"
	"syscall"
)

var parts = map[string]func(*history, int) tally{
	"delta-fifo":         deltaFIFO,
	"atomic-fifo":        atomicFIFO,
	"store":              func(h *history, rounds int) tally { return store(h, rounds, 0) },
	"store-with-readers": func(h *history, rounds int) tally { return store(h, rounds, 2) },
	"work-queue":         workQueue,
	"consistency-store":  consistencyStore,
	"shard-selector":     shardSelector,
}

// A tally is how much a part has done, and a digest of all that it saw, in order.
type tally struct {
	Operations int    `json:"operations"`
	Checksum   uint64 `json:"checksum"`
}

func (t *tally) see(value uint64) { t.Checksum = t.Checksum*31 + value }

func main() {
	if len(os.Args) != 4 || parts[os.Args[1]] == nil {
		log.Fatal("expected PART PODS ROUNDS; this is for benches/parts to run")
	}
	h, rounds := newHistory(must(strconv.Atoi(os.Args[2]))), must(strconv.Atoi(os.Args[3]))
	// The garbage of making the inputs is not the part's.
	runtime.GC()
	before := cpuNanoseconds()
	done := parts[os.Args[1]](h, rounds)
	check(json.NewEncoder(os.Stdout).Encode(map[string]any{"cpu_ns": cpuNanoseconds() - before, "tally": done}))
}

// cpuNanoseconds covers all threads, and so the garbage collector's.
func cpuNanoseconds() int64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func number(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}
