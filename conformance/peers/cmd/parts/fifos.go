package main

import (
	"maps"
	"slices"

	"k8s.io/client-go/tools/cache"
)

// known is the least that a DeltaFIFO needs of its consumer, without which it drops deletes.
type known map[string]any

func (k known) ListKeys() []string { return slices.Collect(maps.Keys(k)) }

func (k known) GetByKey(key string) (any, bool, error) {
	object, exists := k[key]
	return object, exists, nil
}

func deltaFIFO(h *history, rounds int) (t tally) {
	for range rounds {
		objects := known{}
		fifo := cache.NewDeltaFIFOWithOptions(cache.DeltaFIFOOptions{KnownObjects: objects, EmitDeltaTypeReplaced: true})
		process := func(item any, _ bool) error {
			deltas := item.(cache.Deltas)
			t.seeDeltas(deltas)
			key, err := fifo.KeyOf(item)
			if newest := deltas.Newest(); newest.Type == cache.Deleted {
				delete(objects, key)
			} else {
				objects[key] = newest.Object
			}
			return err
		}
		t.pump(h, fifo, func() { must(fifo.Pop(process)) })
	}
	return t
}

func atomicFIFO(h *history, rounds int) (t tally) {
	batch := func(deltas []cache.Delta, _ bool) error {
		t.seeDeltas(deltas)
		return nil
	}
	single := func(item any, isInList bool) error { return batch(item.(cache.Deltas), isInList) }
	for range rounds {
		// An informer's options.
		fifo := cache.NewRealFIFOWithOptions(cache.RealFIFOOptions{
			AtomicEvents:          true,
			UnlockWhileProcessing: true,
			EmitDeltaTypeBookmark: true,
		})
		t.pump(h, fifo, func() { check(fifo.PopBatch(batch, single)) })
	}
	return t
}

// pump pushes the list and then each burst, and after each pops until all of it has been seen.
func (t *tally) pump(h *history, fifo cache.Queue, pop func()) {
	drain := func(pushed int) {
		for end := t.Operations + pushed; t.Operations < end; {
			pop()
		}
	}
	h.replace(fifo)
	drain(len(h.list))
	for _, burst := range h.bursts {
		for _, e := range burst {
			e.apply(fifo)
		}
		drain(len(burst))
	}
}

func (t *tally) seeDeltas(deltas []cache.Delta) {
	for _, delta := range deltas {
		if delta.Type == cache.ReplacedAll {
			for _, object := range delta.Object.(cache.ReplacedAllInfo).Objects {
				t.seePod(object, false)
			}
		} else {
			t.seePod(delta.Object, delta.Type == cache.Deleted)
		}
	}
}

func (t *tally) seePod(object any, isDeleted bool) {
	t.Operations++
	t.see(2*object.(*pod).serial + number(isDeleted))
}
