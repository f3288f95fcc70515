package main

import "k8s.io/apimachinery/pkg/sharding"

const shards = 4

func shardSelector(h *history, rounds int) (t tally) {
	for round := range rounds {
		selector := must(sharding.NewShardRangeSelector("object.metadata.uid", round%shards, shards))
		for _, burst := range h.bursts {
			for _, e := range burst {
				t.see(number(must(selector.Matches(e.pod))))
			}
		}
		t.Operations += h.events
	}
	return t
}
