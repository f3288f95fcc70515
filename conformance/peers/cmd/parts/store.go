package main

import (
	"sync"

	"k8s.io/client-go/tools/cache"
)

const (
	byNode         = "node"
	readsPerLookup = 32
)

func store(h *history, rounds, readers int) (t tally) {
	indexer := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{
		byNode: func(object any) ([]string, error) { return []string{object.(*pod).node}, nil },
	})
	h.replace(indexer)

	var reading sync.WaitGroup
	seen := make([]tally, readers)
	for n := range readers {
		reading.Go(func() { seen[n] = read(h, indexer, random(n), rounds*h.events/readers) })
	}
	for round := range rounds {
		if round > 0 {
			h.replace(indexer)
		}
		for _, burst := range h.bursts {
			for _, e := range burst {
				e.apply(indexer)
			}
		}
		t.Operations += len(h.list) + h.events
		t.see(serials(must(indexer.ByIndex(byNode, h.nodes[round%len(h.nodes)]))))
	}
	t.see(serials(indexer.List()))
	reading.Wait()
	for _, reader := range seen {
		t.Operations += reader.Operations
		t.see(reader.Checksum)
	}
	return t
}

func read(h *history, indexer cache.Indexer, r random, reads int) tally {
	t := tally{Operations: reads}
	for n := range reads {
		wanted := h.list[r.below(len(h.list))&^1]
		if n%readsPerLookup == 0 {
			var places uint64
			for _, object := range must(indexer.ByIndex(byNode, wanted.node)) {
				places += uint64(object.(*pod).place)
			}
			t.see(places)
			continue
		}
		// A generated lister makes the key like this.
		object, exists, err := indexer.GetByKey(wanted.Namespace + "/" + wanted.Name)
		check(err)
		if exists {
			t.see(uint64(object.(*pod).place))
		}
	}
	return t
}

func serials(objects []any) (sum uint64) {
	for _, object := range objects {
		sum += object.(*pod).serial
	}
	return sum
}
