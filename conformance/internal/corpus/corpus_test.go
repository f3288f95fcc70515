package corpus

import (
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestTheStandardClusterHas500WorkloadsOf1To1300Pods(t *testing.T) {
	sizes := workloadSizes(50_000, 0)
	slices.Sort(sizes)
	if got := [4]int{len(sizes), sizes[0], sizes[250], sizes[499]}; got != [4]int{500, 1, 50, 1300} {
		t.Errorf("count, smallest, median, largest = %v", got)
	}
}

func TestWorkloadsAddUpToThePodsAskedFor(t *testing.T) {
	for _, pods := range []int{1, 7, 199, 300, 10_000, 50_000, 500_000} {
		for _, perOwner := range []int{0, 1, 5} {
			total := 0
			for _, size := range workloadSizes(pods, perOwner) {
				total += size
			}
			if total != pods {
				t.Errorf("%d pods, %d per owner: got %d", pods, perOwner, total)
			}
		}
	}
}

func TestPodsAreDistinctAndEveryChangeIsToTheStatus(t *testing.T) {
	c, err := New(Options{Shapes: "../../../benches/pods", Pods: 200, Events: 900, Missed: 2, PodsPerOwner: 5, MixedPhases: true})
	if err != nil {
		t.Fatal(err)
	}
	last, distinct, phases, records := map[int32]*corev1.Pod{}, map[string]bool{}, map[corev1.PodPhase]bool{}, 0
	err = c.Each(1, func(record int, pod *corev1.Pod) error {
		if before := last[c.PodOf[record]]; before != nil && reflect.DeepEqual(before.Status, pod.Status) {
			t.Errorf("record %d leaves the status as it was", record)
		}
		last[c.PodOf[record]] = pod.DeepCopy()
		distinct[pod.Name], distinct[string(pod.UID)], phases[pod.Status.Phase] = true, true, true
		records++
		return nil
	})
	if got := [3]int{records, len(distinct), len(phases)}; err != nil || got != [3]int{1102, 400, 4} {
		t.Errorf("records, names and uids, phases = %v, error %v", got, err)
	}
}
