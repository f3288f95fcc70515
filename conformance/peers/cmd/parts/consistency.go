package main

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/consistency"
)

const oneEarlyCheckIn = 4

func consistencyStore(h *history, rounds int) (t tally) {
	resource := schema.GroupResource{Resource: "pods"}
	for range rounds {
		pods := cache.NewStore(cache.MetaNamespaceKeyFunc)
		check(pods.Replace(nil, "1"))
		writes := consistency.NewConsistencyStore(map[schema.GroupResource]consistency.LastSyncRVGetter{resource: pods})
		for _, burst := range h.bursts {
			for _, e := range burst {
				owner := &h.owners[e.pod.place/podsPerOwner]
				t.see(number(writes.EnsureReady(owner.name) == nil))
				writes.WroteAt(owner.name, owner.uid, resource, e.pod.ResourceVersion)
				if e.pod.serial%oneEarlyCheckIn == 0 {
					t.see(number(writes.EnsureReady(owner.name) == nil))
				}
			}
			pods.Bookmark(burst[len(burst)-1].pod.ResourceVersion)
		}
		t.Operations += h.events
	}
	return t
}
