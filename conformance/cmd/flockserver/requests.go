package main

// The operator's requests, as the API server counts them.
//
// apiserver_request_total does not say who sent a request. API Priority and Fairness does count by
// FlowSchema, and a FlowSchema can match one ServiceAccount. Ours keep the priority level that a
// ServiceAccount has anyway.

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// A request counts in the first class that it matches.
var classes = []struct{ name, verbs, resources string }{
	{"pods", "create, delete", "pods"},
	{"status", "patch", "flocks/status"},
	{"events", `"*"`, "events"},
	{"leases", `"*"`, "leases"},
	{"other", `"*"`, `"*"`},
}

const flowSchema = `
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: flock-operator-%s}
spec:
  matchingPrecedence: %d
  priorityLevelConfiguration: {name: workload-low}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {name: flock-operator, namespace: default}}]
      resourceRules: [{verbs: [%s], resources: [%s], apiGroups: ["*"], namespaces: ["*"], clusterScope: true}]
`

// discovery continues the last class's rule.
const discovery = `      nonResourceRules: [{verbs: ["*"], nonResourceURLs: ["*"]}]`

var counter = regexp.MustCompile(`(?m)^apiserver_flowcontrol_(?:dispatched|rejected)_requests_total\{flow_schema="flock-operator-(\w+)".*\} (\S+)$`)

func (c cluster) installCounters(ctx context.Context) error {
	for i, class := range classes {
		manifest := fmt.Sprintf(flowSchema, class.name, 50+i, class.verbs, class.resources)
		if i == len(classes)-1 {
			manifest += discovery
		}
		if err := c.apply(ctx, []byte(manifest)); err != nil {
			return err
		}
		// The server sets this condition when it starts to use the schema.
		err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
			schema, err := c.typed.FlowcontrolV1().FlowSchemas().Get(ctx, operator+"-"+class.name, metav1.GetOptions{})
			if err != nil {
				return false, err
			}
			conditions := schema.Status.Conditions
			return len(conditions) > 0 && conditions[0].Status == flowcontrolv1.ConditionFalse, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// requests is how many of each class the server has had since it started. A watch counts once.
func (c cluster) requests(ctx context.Context) (map[string]int, error) {
	metrics, err := c.typed.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, class := range classes {
		counts[class.name] = 0
	}
	for _, match := range counter.FindAllSubmatch(metrics, -1) {
		count, err := strconv.ParseFloat(string(match[2]), 64)
		if err != nil {
			return nil, err
		}
		counts[string(match[1])] += int(count)
	}
	return counts, nil
}

const (
	// kinformer holds a repeated Event back for 10 s, and those must count. Every operator gets as long,
	// since each renews its Lease meanwhile.
	afterwards = 14 * time.Second
	quiet      = 2 * time.Second
)

// requestsOnceQuiet waits until the operator has nothing left to do but renew its Lease.
func (c cluster) requestsOnceQuiet(ctx context.Context) (map[string]int, error) {
	var counts, work map[string]int
	began := time.Now()
	since := began
	err := wait.PollUntilContextTimeout(ctx, time.Second, stall, true, func(ctx context.Context) (done bool, err error) {
		if counts, err = c.requests(ctx); err != nil {
			return false, err
		}
		now := maps.Clone(counts)
		if delete(now, "leases"); !maps.Equal(now, work) {
			work, since = now, time.Now()
		}
		return time.Since(began) >= afterwards && time.Since(since) >= quiet, nil
	})
	if err != nil {
		return nil, fmt.Errorf("wait for the operator to go quiet: %w", err)
	}
	return counts, nil
}
