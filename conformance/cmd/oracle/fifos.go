package main

import (
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"

	"k8s.io/client-go/tools/cache"
)

// write makes the calls that a reflector makes, on a FIFO or on a store.
func write(to cache.ReflectorStore, s step) {
	switch s.Op {
	case "add":
		check(to.Add(s.Object))
	case "update":
		check(to.Update(s.Object))
	case "delete":
		check(to.Delete(s.Object))
	case "replace":
		check(to.Replace(mapped(s.Objects, func(o *object) any { return o }), s.Version))
	case "resync":
		check(to.Resync())
	case "skip":
	default:
		log.Fatalf("unknown op %q", s.Op)
	}
}

// sortedStore lists its keys in order, which fixes the order of tombstones and of a resync.
type sortedStore struct{ cache.Store }

func (s sortedStore) ListKeys() []string {
	return slices.Sorted(slices.Values(s.Store.ListKeys()))
}

func deltaFIFO(steps []step) []string {
	known := sortedStore{cache.NewStore(cache.DeletionHandlingMetaNamespaceKeyFunc)}
	fifo := cache.NewDeltaFIFOWithOptions(cache.DeltaFIFOOptions{
		KnownObjects:          known,
		EmitDeltaTypeReplaced: true,
	})
	// A closed FIFO still takes changes, but does not block when it is empty.
	fifo.Close()

	return each(steps, func(s step) string {
		switch s.Op {
		case "hasSynced":
			return fmt.Sprint(fifo.HasSynced())
		case "pop":
			var deltas cache.Deltas
			popped(fifo.Pop(func(item any, _ bool) error {
				deltas = item.(cache.Deltas)
				if last := deltas.Newest(); last.Type != cache.Deleted {
					return known.Update(last.Object)
				}
				return known.Delete(deltas.Newest().Object)
			}))
			return strings.Join(mapped(deltas, describe), ", ")
		}
		write(fifo, s)
		return ""
	})
}

func atomicFIFO(steps []step) []string {
	fifo := cache.NewRealFIFOWithOptions(cache.RealFIFOOptions{
		AtomicEvents:          true,
		EmitDeltaTypeBookmark: true,
	})
	fifo.Close()

	return each(steps, func(s step) string {
		switch s.Op {
		case "hasSynced":
			return fmt.Sprint(fifo.HasSynced())
		case "bookmark":
			check(fifo.Bookmark(s.Version))
		case "pop":
			return strings.Join(mapped(popThroughList(fifo), describe), ", ")
		default:
			write(fifo, s)
		}
		return ""
	})
}

// popThroughList pops batches until one has been a list, or none is left.
func popThroughList(fifo *cache.RealFIFO) (all []cache.Delta) {
	batch := func(deltas []cache.Delta, _ bool) error {
		all = append(all, deltas...)
		return nil
	}
	single := func(item any, initial bool) error { return batch(item.(cache.Deltas), initial) }
	for popped(nil, fifo.PopBatch(batch, single)) && all[len(all)-1].Type != cache.ReplacedAll {
	}
	return all
}

func popped(_ any, err error) bool {
	if errors.Is(err, cache.ErrFIFOClosed) {
		return false
	}
	check(err)
	return true
}

func describe(delta cache.Delta) string {
	switch item := delta.Object.(type) {
	case cache.DeletedFinalStateUnknown:
		return "Tombstone " + brief(item.Obj)
	case cache.ReplacedAllInfo:
		return fmt.Sprintf("%s %s %s", delta.Type, item.ResourceVersion, mapped(item.Objects, brief))
	case cache.BookmarkInfo:
		return fmt.Sprintf("%s %s", delta.Type, item.ResourceVersion)
	case cache.SyncAllInfo:
		return string(delta.Type)
	}
	return fmt.Sprintf("%s %s", delta.Type, brief(delta.Object))
}
