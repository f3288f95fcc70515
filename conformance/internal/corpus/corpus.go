// Package corpus makes a cluster's worth of pods, and their history, from six captured ones.
//
// The history is a sequence of records, each one version of one pod: first every pod once, then the
// changes. The same options always give the same history.
package corpus

import (
	"math"
	"math/rand/v2"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// FirstVersion is the resourceVersion of record 0. Each record has the next one.
const FirstVersion = 48_000_000

// Options say what to make.
type Options struct {
	// Shapes is the folder with the captured pods.
	Shapes string
	Pods   int
	// Events is how many changes go to pods picked at random.
	Events int
	// Missed is how many changes follow those, each to a different pod.
	Missed int
	// PodsPerOwner makes all workloads the same size. With 0 they have 100 pods on average.
	PodsPerOwner int
	// MixedPhases starts some pods pending, crashing or finished. Otherwise all are running.
	MixedPhases bool
}

// Corpus is the plan of a history. It holds no pods, so it is small.
type Corpus struct {
	// PodOf is the pod, counted from 0, that each record is a version of.
	PodOf []int32
	// Sizes is the number of pods in each workload.
	Sizes []int

	shapes  []shape
	phases  []phase
	changes [][]int32
}

// New plans a history.
func New(options Options) (*Corpus, error) {
	shapes, err := readShapes(options.Shapes)
	if err != nil {
		return nil, err
	}
	c := &Corpus{
		Sizes:   workloadSizes(options.Pods, options.PodsPerOwner),
		shapes:  shapes,
		phases:  make([]phase, options.Pods),
		changes: make([][]int32, options.Pods),
	}
	random := rand.New(rand.NewPCG(0, 0))
	var unfinished []int32
	for pod := range int32(options.Pods) {
		c.PodOf = append(c.PodOf, pod)
		// The first pod always runs, so that there is one to change.
		if options.MixedPhases && pod > 0 {
			c.phases[pod] = mixedPhases[random.IntN(len(mixedPhases))]
		}
		if c.phases[pod] < succeeded {
			unfinished = append(unfinished, pod)
		}
	}
	change := func(pod int32) {
		c.changes[pod] = append(c.changes[pod], int32(len(c.PodOf)))
		c.PodOf = append(c.PodOf, pod)
	}
	for range options.Events {
		change(unfinished[random.IntN(len(unfinished))])
	}
	order := random.Perm(len(unfinished))
	for i := range options.Missed {
		change(unfinished[order[i%len(order)]])
	}
	return c, nil
}

// Each makes every record and calls visit with it, from several goroutines. The records of one pod
// come in order, and visit must not keep or change the pod. It stops at the first error.
func (c *Corpus) Each(goroutines int, visit func(record int, pod *corev1.Pod) error) error {
	var (
		mutex          sync.Mutex
		next, firstPod int
		failure        error
		group          sync.WaitGroup
	)
	for range goroutines {
		group.Go(func() {
			mutex.Lock()
			defer mutex.Unlock()
			for next < len(c.Sizes) && failure == nil {
				workload, first := next, firstPod
				next, firstPod = next+1, firstPod+c.Sizes[next]
				mutex.Unlock()
				err := c.eachOfWorkload(workload, first, visit)
				mutex.Lock()
				if failure == nil {
					failure = err
				}
			}
		})
	}
	group.Wait()
	return failure
}

func (c *Corpus) eachOfWorkload(number, first int, visit func(int, *corev1.Pod) error) error {
	w, err := newWorkload(c.shapes[shapeMix[number%len(shapeMix)]], number, len(c.phases)/podsPerNode+1)
	if err != nil {
		return err
	}
	for ordinal := range c.Sizes[number] {
		index := first + ordinal
		life := begin(w.newPod(ordinal), c.phases[index], w.random)
		for step, record := range append([]int32{int32(index)}, c.changes[index]...) {
			if step > 0 {
				life.change()
			}
			life.pod.ResourceVersion = Version(int(record))
			if err := visit(int(record), life.pod); err != nil {
				return err
			}
		}
	}
	return nil
}

// Version is the resourceVersion of a record.
func Version(record int) string {
	return strconv.Itoa(FirstVersion + record)
}

// workloadSizes splits pods among workloads: evenly, or by a log-normal curve with median 50.
func workloadSizes(pods, podsPerOwner int) []int {
	var sizes []int
	if podsPerOwner > 0 {
		for left := pods; left > 0; left -= podsPerOwner {
			sizes = append(sizes, min(left, podsPerOwner))
		}
		return sizes
	}
	const mean, median, largest, spread = 100, 50, 1300, 1.195
	count, left := max(pods/mean, 1), pods
	for i := range count {
		deviations := math.Sqrt2 * math.Erfinv(2*(float64(i)+0.5)/float64(count)-1)
		size := min(max(int(math.Round(median*math.Exp(spread*deviations))), 1), largest, left)
		sizes, left = append(sizes, size), left-size
	}
	// What rounding left over goes to the upper half, which keeps the median.
	for i := 0; left > 0; i++ {
		if size := &sizes[count-1-i%((count+1)/2)]; *size < largest {
			*size, left = *size+1, left-1
		}
	}
	return sizes
}
