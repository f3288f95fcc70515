package main

import (
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const (
	backoff       = 1000 * time.Second
	oneFailureIn  = 50
	oneAddAgainIn = 10
)

func workQueue(h *history, rounds int) (t tally) {
	// The default limiter, but for the first backoff. Without a name the queue keeps no metrics.
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedMaxOfRateLimiter(
		workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](backoff, backoff),
		&workqueue.TypedBucketRateLimiter[cache.ObjectName]{Limiter: rate.NewLimiter(10, 100)},
	))
	defer queue.ShutDown()
	r := random(2)
	work := func(keys int) {
		for range keys {
			key, _ := queue.Get()
			t.Operations++
			t.see(uint64(key.Name[len(key.Name)-1]))
			if r.below(oneFailureIn) == 0 {
				queue.AddRateLimited(key)
				t.see(uint64(queue.NumRequeues(key)))
			} else {
				queue.Forget(key)
			}
			if r.below(oneAddAgainIn) == 0 {
				queue.Add(key)
			}
			queue.Done(key)
		}
	}
	for range rounds {
		for _, p := range h.list {
			queue.Add(cache.MetaObjectToName(p))
		}
		work(queue.Len())
		for _, burst := range h.bursts {
			for _, e := range burst {
				queue.Add(cache.MetaObjectToName(e.pod))
			}
			work(queue.Len())
		}
	}
	return t
}
