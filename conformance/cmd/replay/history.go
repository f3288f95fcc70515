package main

// The history, encoded ahead of time so that serving it is only copying.

import (
	"cmp"
	"fmt"
	"math/bits"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/sharding"

	"kinformer/conformance/internal/corpus"
	"kinformer/conformance/shared/proof"
)

type history struct {
	corpus *corpus.Corpus
	events int
	// By pod.
	keys, uids []string
	// byKey is the pods in the order that a server lists them.
	byKey []int32
	// onNode says, by record, whether the pod is on proof.Node.
	onNode []bool
	tapes  []*tape
	// file has no name, so it goes when the process does. Unlike the heap, it may exceed memory.
	file *os.File
}

// tape says where each record is, in one encoding.
type tape struct {
	encoding *encoding
	spans    []span
}

type span struct {
	offset int64
	length int
}

func record(options corpus.Options, encodingNames []string, scratch string) (*history, error) {
	options.Missed = max(options.Pods/100, 1)
	c, err := corpus.New(options)
	if err != nil {
		return nil, err
	}
	h := &history{
		corpus: c,
		events: options.Events,
		keys:   make([]string, options.Pods),
		uids:   make([]string, options.Pods),
		byKey:  slices.Clone(c.PodOf[:options.Pods]),
		onNode: make([]bool, len(c.PodOf)),
	}
	for _, encoding := range []*encoding{jsonEncoding, protobufEncoding} {
		if slices.Contains(encodingNames, encoding.name) {
			h.tapes = append(h.tapes, &tape{encoding, make([]span, len(c.PodOf))})
		}
	}
	if h.file, err = os.CreateTemp(scratch, "replay"); err != nil {
		return nil, err
	}
	if err := os.Remove(h.file.Name()); err != nil {
		return nil, err
	}

	var end atomic.Int64
	err = c.Each(runtime.NumCPU(), func(record int, pod *corev1.Pod) error {
		if record < options.Pods {
			h.keys[record], h.uids[record] = pod.Namespace+"/"+pod.Name, string(pod.UID)
		}
		h.onNode[record] = pod.Spec.NodeName == proof.Node
		for _, tape := range h.tapes {
			encoded, err := tape.encoding.marshal(pod)
			if err != nil {
				return err
			}
			offset := end.Add(int64(len(encoded))) - int64(len(encoded))
			tape.spans[record] = span{offset, len(encoded)}
			if _, err := h.file.WriteAt(encoded, offset); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("encode the pods: %w", err)
	}
	slices.SortFunc(h.byKey, func(a, b int32) int { return cmp.Compare(h.keys[a], h.keys[b]) })
	// Or the kernel would write it out while the first client is being measured.
	return h, h.file.Sync()
}

// snapshot is each pod's last record among the first head, in key order.
func (h *history) snapshot(head int) []int32 {
	last := make([]int32, len(h.keys))
	for record, pod := range h.corpus.PodOf[:head] {
		last[pod] = int32(record)
	}
	records := make([]int32, len(last))
	for i, pod := range h.byKey {
		records[i] = last[pod]
	}
	return records
}

// shard says, by pod, whether kube-apiserver would send it for a shardSelector.
func (h *history) shard(text string) ([]bool, error) {
	selector, err := sharding.Parse(text)
	matches := make([]bool, len(h.uids))
	for pod := 0; err == nil && pod < len(matches); pod++ {
		namespace, _, _ := strings.Cut(h.keys[pod], "/")
		matches[pod], err = selector.Matches(&metav1.PartialObjectMetadata{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, UID: types.UID(h.uids[pod])},
		})
	}
	return matches, err
}

func (h *history) expect(head, shard, shards int) expectation {
	e := expectation{shard: shard, shards: shards}
	for _, record := range h.snapshot(head) {
		pod := h.corpus.PodOf[record]
		e.add(h.keys[pod], h.uids[pod], corpus.Version(int(record)), h.onNode[record])
	}
	return e
}

// expectation is what the cache of one shard, by uid, must hold.
type expectation struct {
	shard, shards int
	Proof         proof.Proof `json:"proof"`
	// Version is that of the newest pod.
	Version uint64 `json:"version"`
}

func (e *expectation) add(key, uid, version string, onNode bool) {
	if shard, _ := bits.Mul64(proof.Hash(uid), uint64(e.shards)); int(shard) != e.shard {
		return
	}
	e.Proof.Add(key, version)
	if onNode {
		e.Proof.OnNode++
	}
	number, _ := strconv.ParseUint(version, 10, 64)
	e.Version = max(e.Version, number)
}

type summary struct {
	Workloads int `json:"workloads"`
	// MeanBytes is the size of a pod at the start, by encoding.
	MeanBytes map[string]int `json:"mean_bytes,omitempty"`
}

func (h *history) summary() summary {
	s := summary{len(h.corpus.Sizes), map[string]int{}}
	for _, tape := range h.tapes {
		total := 0
		for _, span := range tape.spans[:len(h.keys)] {
			total += span.length
		}
		s.MeanBytes[tape.encoding.name] = total / len(h.keys)
	}
	return s
}
