package main

import (
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const (
	eventsPerPod      = 4
	podsPerOwner      = 10
	podsPerNode       = 30
	ownersInNamespace = 20
	longestBurst      = 64
)

// A pod has only what the parts read, so that the collector has no more to scan than it must.
type pod struct {
	metav1.PartialObjectMetadata
	node   string
	place  int
	serial uint64
}

type event struct {
	kind watch.EventType
	pod  *pod
}

type owner struct {
	name types.NamespacedName
	uid  types.UID
}

// A history is a list of pods and the watch that follows it.
type history struct {
	list   []*pod
	bursts [][]event
	events int
	owners []owner
	nodes  []string
}

// random is SplitMix64.
type random uint64

func (r *random) next() uint64 {
	*r += 0x9e3779b97f4a7c15
	x := uint64(*r)
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (r *random) below(limit int) int { return int(r.next() % uint64(limit)) }

func uid(id uint64) types.UID {
	return types.UID(fmt.Sprintf("%08x-%04x-4000-8000-%012x", id>>32, id>>16&0xffff, id&0xffffffffffff))
}

func newHistory(pods int) *history {
	h, r := &history{}, random(1)
	for n := range (pods + podsPerOwner - 1) / podsPerOwner {
		id := r.next()
		name := types.NamespacedName{
			Namespace: fmt.Sprintf("team-%d", n/ownersInNamespace),
			Name:      fmt.Sprintf("service-%d-%08x", n, id>>32),
		}
		h.owners = append(h.owners, owner{name, uid(id)})
	}
	for n := range 2 * ((pods + 2*podsPerNode - 1) / (2 * podsPerNode)) {
		h.nodes = append(h.nodes, fmt.Sprintf("worker-%d.nodes.example.com", n))
	}

	serial, ids := uint64(100_000_000), make([]uint64, pods)
	state := func(place int) *pod {
		serial++
		owner := h.owners[place/podsPerOwner].name
		p := &pod{node: h.nodes[place%len(h.nodes)], place: place, serial: serial}
		p.Namespace = owner.Namespace
		p.Name = fmt.Sprintf("%s-%08x", owner.Name, uint32(ids[place]))
		p.UID = uid(ids[place])
		p.ResourceVersion = strconv.FormatUint(serial, 10)
		return p
	}
	for place := range pods {
		ids[place] = r.next()
		h.list = append(h.list, state(place))
	}
	for h.events < eventsPerPod*pods {
		var burst []event
		for range 1 + r.below(longestBurst) {
			place := r.below(pods)
			if r.below(5) == 0 && place%2 == 1 {
				burst = append(burst, event{watch.Deleted, state(place)})
				ids[place] = r.next()
				burst = append(burst, event{watch.Added, state(place)})
			} else {
				burst = append(burst, event{watch.Modified, state(place)})
			}
		}
		h.events += len(burst)
		h.bursts = append(h.bursts, burst)
	}
	return h
}

// replace gives the list to a FIFO or a store, as a reflector does.
func (h *history) replace(sink cache.ReflectorStore) {
	items := make([]any, len(h.list))
	for i, p := range h.list {
		items[i] = p
	}
	check(sink.Replace(items, h.list[len(h.list)-1].ResourceVersion))
}

func (e event) apply(sink cache.ReflectorStore) {
	switch e.kind {
	case watch.Added:
		check(sink.Add(e.pod))
	case watch.Modified:
		check(sink.Update(e.pod))
	case watch.Deleted:
		check(sink.Delete(e.pod))
	}
}
