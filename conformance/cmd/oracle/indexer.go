package main

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
)

var indexFuncs = cache.Indexers{
	// No value or one.
	"app": func(item any) ([]string, error) {
		if app, ok := item.(*object).Labels["app"]; ok {
			return []string{app}, nil
		}
		return nil, nil
	},
	// Any number of values, which may repeat.
	"values": func(item any) ([]string, error) {
		return slices.Collect(maps.Values(item.(*object).Labels)), nil
	},
	// A value that changes with every write.
	"version": func(item any) ([]string, error) {
		return []string{item.(*object).ResourceVersion}, nil
	},
}

func indexer(steps []step) []string {
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{
		cache.NamespaceIndex: cache.MetaNamespaceIndexFunc,
	})
	return each(steps, func(s step) string {
		var found []any
		switch s.Op {
		case "version":
			return store.LastStoreSyncResourceVersion()
		case "values":
			return sortedWords(store.ListIndexFuncValues(s.Index))
		case "get":
			item, exists, err := store.GetByKey(s.Key)
			check(err)
			if exists {
				found = append(found, item)
			}
		case "list":
			found = store.List()
		case "namespace":
			found = must(store.ByIndex(cache.NamespaceIndex, s.Text))
		case "byIndex":
			found = must(store.ByIndex(s.Index, s.Text))
		case "select":
			check(cache.ListAll(store, must(labels.Parse(s.Text)), func(item any) {
				found = append(found, item)
			}))
		case "addIndex":
			check(store.AddIndexers(cache.Indexers{s.Index: indexFuncs[s.Index]}))
		case "bookmark":
			store.Bookmark(s.Version)
		default:
			write(store, s)
		}
		return sortedWords(mapped(found, brief))
	})
}

func sortedWords(words []string) string {
	slices.Sort(words)
	return strings.Join(words, " ")
}
