package main

// How far the history has got for one client.

import (
	"sync"
	"time"

	"kinformer/conformance/internal/corpus"
)

// Positions are counts of records: a client at position n has seen records 0 to n-1.
type session struct {
	history *history
	// filters says whether shardSelector is obeyed.
	filters bool

	mutex sync.Mutex
	// head is the position of the present, and oldest the first that a watch can resume from.
	head, oldest int
	// moved is closed, and replaced, when head moves.
	moved chan struct{}
	// watches says where each open watch last ran out of things to send.
	watches map[*response]int
	// changesSent is the position after the newest change that any watch has sent.
	changesSent int
	served      served
	snapshots   map[int][]int32
	// published holds pairs of a version and a Unix time in nanoseconds.
	published [][2]int64
}

type served struct {
	CaughtUp bool   `json:"caught_up"`
	Encoding string `json:"encoding"`
	Protocol string `json:"protocol"`
	// Pods counts those sent, so that a client that listed twice shows. A change counts once, since
	// a client that replaces its watch is sent again what it had not read.
	Pods int `json:"pods"`
	// Bytes counts all that was written to the client's connections, with TLS and HTTP framing.
	Bytes int `json:"bytes"`
}

func newSession(h *history) *session {
	pods := len(h.keys)
	return &session{history: h, head: pods, oldest: pods, moved: make(chan struct{}), watches: map[*response]int{}, snapshots: map[int][]int32{}}
}

func (s *session) locked(action func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	action()
}

func (s *session) position() (head, oldest int, moved <-chan struct{}) {
	s.locked(func() { head, oldest, moved = s.head, s.oldest, s.moved })
	return
}

func (s *session) snapshot(head int) []int32 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.snapshots[head] == nil {
		s.snapshots[head] = s.history.snapshot(head)
	}
	return s.snapshots[head]
}

func (s *session) count(listed int, changes []int) {
	s.locked(func() {
		s.served.Pods += listed
		for _, record := range changes {
			if record >= s.changesSent {
				s.served.Pods++
				s.changesSent = record + 1
			}
		}
	})
}

// report takes a client to have caught up when it has a watch, and none that is behind.
func (s *session) report() (report served) {
	s.locked(func() {
		report = s.served
		report.CaughtUp = len(s.watches) > 0
		for _, position := range s.watches {
			report.CaughtUp = report.CaughtUp && position == s.head
		}
	})
	return report
}

// moveTo needs the lock.
func (s *session) moveTo(head int) {
	s.head = head
	close(s.moved)
	s.moved = make(chan struct{})
}

// play publishes the events. The pace is kept whether or not the client keeps up.
func (s *session) play(perSecond int) {
	first, events := len(s.history.keys), s.history.events
	if perSecond == 0 {
		s.locked(func() { s.moveTo(first + events) })
		return
	}
	start := time.Now()
	for i := range events {
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		s.locked(func() {
			s.published = append(s.published, [2]int64{int64(corpus.FirstVersion + first + i), time.Now().UnixNano()})
			s.moveTo(first + i + 1)
		})
	}
}

func (s *session) expire() {
	s.locked(func() {
		s.oldest = len(s.history.corpus.PodOf)
		s.moveTo(s.oldest)
	})
}
