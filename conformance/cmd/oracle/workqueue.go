package main

import (
	"fmt"
	"log"
	"math"
	"slices"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"
)

type limits struct {
	First, Longest, Interval time.Duration
	Burst                    int
}

// limiter gives client-go's default for controllers, or the same parts with other numbers.
func (l *limits) limiter() workqueue.TypedRateLimiter[string] {
	if l == nil {
		return workqueue.DefaultTypedControllerRateLimiter[string]()
	}
	return workqueue.NewTypedMaxOfRateLimiter(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](l.First, l.Longest),
		&workqueue.TypedBucketRateLimiter[string]{Limiter: rate.NewLimiter(rate.Every(l.Interval), l.Burst)},
	)
}

// spy shows the delay that AddRateLimited chose.
type spy struct {
	workqueue.TypedRateLimiter[string]
	last time.Duration
}

func (s *spy) When(key string) time.Duration {
	s.last = s.TypedRateLimiter.When(key)
	return s.last
}

// workQueue takes its limits from the first step. Every answer ends with the queue's length.
func workQueue(steps []step) []string {
	limiter, m := &spy{TypedRateLimiter: steps[0].Limits.limiter()}, &metrics{}
	queue := workqueue.NewTypedRateLimitingQueueWithConfig[string](limiter,
		workqueue.TypedRateLimitingQueueConfig[string]{Name: "oracle", MetricsProvider: m})
	defer queue.ShutDown()
	var held []string

	return each(steps, func(s step) string {
		time.Sleep(s.After)
		synctest.Wait()
		answer := ""
		switch s.Op {
		case "new":
		case "add":
			queue.Add(s.Key)
		case "addAfter":
			queue.AddAfter(s.Key, s.Delay)
		case "addRateLimited":
			queue.AddRateLimited(s.Key)
			answer = fmt.Sprintf("delay %d, failures %d", micros(limiter.last.Seconds()), queue.NumRequeues(s.Key))
		case "forget":
			queue.Forget(s.Key)
		case "get":
			if queue.Len() > 0 {
				key, _ := queue.Get()
				held, answer = append(held, key), "got "+key
			}
		case "done":
			if s.Number < len(held) {
				queue.Done(held[s.Number])
				held = slices.Delete(held, s.Number, s.Number+1)
			}
		case "shutDown":
			queue.ShutDown()
		case "stats":
			answer = m.String()
		default:
			log.Fatalf("unknown op %q", s.Op)
		}
		synctest.Wait()
		return fmt.Sprintf("%s; len %d", answer, queue.Len())
	})
}

// micros rounds away the error of the floating-point token bucket.
func micros(seconds float64) int64 { return int64(math.Round(seconds * 1e6)) }

type metrics struct{ depth, adds, retries, waited, worked tally }

func (m *metrics) String() string {
	return fmt.Sprintf("depth %d, adds %d, retries %d, waited %d for %d, worked %d for %d",
		m.depth.count, m.adds.count, m.retries.count,
		m.waited.count, micros(m.waited.sum), m.worked.count, micros(m.worked.sum))
}

func (m *metrics) NewDepthMetric(string) workqueue.GaugeMetric            { return &m.depth }
func (m *metrics) NewAddsMetric(string) workqueue.CounterMetric           { return &m.adds }
func (m *metrics) NewRetriesMetric(string) workqueue.CounterMetric        { return &m.retries }
func (m *metrics) NewLatencyMetric(string) workqueue.HistogramMetric      { return &m.waited }
func (m *metrics) NewWorkDurationMetric(string) workqueue.HistogramMetric { return &m.worked }

// client-go samples these two on a timer, so they are not compared.
func (*metrics) NewUnfinishedWorkSecondsMetric(string) workqueue.SettableGaugeMetric {
	return &tally{}
}
func (*metrics) NewLongestRunningProcessorSecondsMetric(string) workqueue.SettableGaugeMetric {
	return &tally{}
}

type tally struct {
	count int
	sum   float64
}

func (t *tally) Inc()                    { t.count++ }
func (t *tally) Dec()                    { t.count-- }
func (t *tally) Set(float64)             {}
func (t *tally) Observe(seconds float64) { t.count, t.sum = t.count+1, t.sum+seconds }
