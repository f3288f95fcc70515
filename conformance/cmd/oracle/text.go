package main

import (
	"fmt"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// selector answers with whether each set of labels matches, then the selector as Go prints it.
func selector(steps []step) []string {
	return each(steps, func(s step) string {
		parsed, err := labels.Parse(s.Text)
		if err != nil {
			return "invalid"
		}
		matches := func(set map[string]string) bool { return parsed.Matches(labels.Set(set)) }
		return fmt.Sprintf("%v %s", mapped(s.Labels, matches), parsed)
	})
}

func version(steps []step) []string {
	return each(steps, func(s step) string {
		order, err := resourceversion.CompareResourceVersion(s.Version, s.Other)
		if err != nil {
			return "invalid"
		}
		return []string{"Less", "Equal", "Greater"}[order+1]
	})
}
