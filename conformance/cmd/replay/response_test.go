package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"kinformer/conformance/internal/corpus"
)

const (
	// Each is several times writeSize.
	stagedPods, stagedEvents = 100, 120
	watchList                = "watch=true&sendInitialEvents=true&allowWatchBookmarks=true"
)

// stage is a server of JSON, and a client that leaves bodies as they come.
type stage struct {
	*testing.T
	control commands
	client  *http.Client
	host    string
}

func newStage(t *testing.T) stage {
	options := corpus.Options{Shapes: "../../../benches/pods", Pods: stagedPods, Events: stagedEvents}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	control := must(serve(must(record(options, []string{"json"}, t.TempDir())), kubeconfig))
	config := must(clientcmd.BuildConfigFromFlags("", kubeconfig))
	config.Timeout = time.Minute
	return stage{t, control, must(rest.HTTPClientFor(config)), config.Host}
}

func (s stage) get(query, acceptEncoding string) *http.Response {
	request := must(http.NewRequestWithContext(s.Context(), "GET", s.host+"/api/v1/pods?"+query, nil))
	request.Header.Set("Accept-Encoding", acceptEncoding)
	return must(s.client.Do(request))
}

func (s stage) awaitCaughtUp(wanted bool) served {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); runtime.Gosched() {
		if report := must(obey(s.control, "served")).(served); report.CaughtUp == wanted {
			return report
		}
	}
	s.Fatalf("caught_up never became %v", wanted)
	return served{}
}

func readMember(body *bufio.Reader) []byte {
	member := must(gzip.NewReader(body))
	member.Multistream(false)
	return must(io.ReadAll(member))
}

func readEvents(body io.Reader, count int) (last []byte) {
	lines := bufio.NewReader(body)
	for range count {
		last = must(lines.ReadBytes('\n'))
	}
	return last
}

func watchFrom(record int) string {
	return "watch=true&resourceVersion=" + corpus.Version(record)
}

func TestOnlyWatchListsAndLargeListsAreCompressedAndOnlyOnRequest(t *testing.T) {
	s := newStage(t)
	for _, c := range []struct{ query, accepted, encoding string }{
		{watchList, "br, gzip", "gzip"},
		{watchList, "identity", ""},
		{"watch=true", "gzip", ""},
		{watchFrom(stagedPods - 1), "gzip", ""},
		{"", "gzip", "gzip"},
		{"", "identity", ""},
		{"limit=2", "gzip", ""},
	} {
		response := s.get(c.query, c.accepted)
		if got := response.Header.Get("Content-Encoding"); got != c.encoding {
			t.Errorf("%+v: got %q", c, got)
		}
		response.Body.Close()
	}
}

func TestAWatchListHasAMemberForEachFlushForLife(t *testing.T) {
	s := newStage(t)
	body := bufio.NewReader(s.get(watchList, "gzip").Body)
	for _, c := range []struct {
		command string
		events  int
	}{{"served", stagedPods + 1}, {"play 0", stagedEvents}, {"expire", 1}} {
		must(obey(s.control, c.command))
		if got := bytes.Count(readMember(body), []byte("\n")); got != c.events {
			t.Errorf("after %q a member has %d events, want %d", c.command, got, c.events)
		}
	}
}

func TestBytesAreCountedAsTheyAreOnTheWire(t *testing.T) {
	s := newStage(t)
	for _, accepted := range []string{"gzip", "identity"} {
		must(obey(s.control, "reset"))
		body := len(must(io.ReadAll(s.get("", accepted).Body)))
		// The handshake and the framing are a few KB.
		if got := must(obey(s.control, "served")).(served).Bytes; got <= body || got > body+10_000 {
			t.Errorf("%s: counted %d bytes for a body of %d", accepted, got, body)
		}
	}
}

func TestAClientMayReplaceItsWatchAtAnyMoment(t *testing.T) {
	s := newStage(t)
	first := s.get(watchList, "gzip")
	s.awaitCaughtUp(true)
	must(obey(s.control, "play 0"))
	s.awaitCaughtUp(true)
	first.Body.Close()
	s.awaitCaughtUp(false)

	second := s.get(watchFrom(stagedPods-1), "gzip")
	readEvents(second.Body, stagedEvents)
	if got := s.awaitCaughtUp(true).Pods; got != stagedPods+stagedEvents {
		t.Errorf("counted %d pods", got)
	}

	must(obey(s.control, "expire"))
	if event := readEvents(second.Body, 1); !bytes.Contains(event, []byte(`"code":410`)) {
		t.Errorf("got %s, want 410", event)
	}
	relist := s.get(watchList, "gzip")
	// One pod in a hundred changed unseen.
	const newest = stagedPods + stagedEvents
	if bookmark := readEvents(must(gzip.NewReader(relist.Body)), stagedPods+1); !bytes.Contains(bookmark, []byte(corpus.Version(newest))) {
		t.Errorf("the relist ends with %s", bookmark)
	}
	relist.Body.Close()
	s.awaitCaughtUp(false)
	s.get(watchFrom(newest), "gzip")
	if got := s.awaitCaughtUp(true).Pods; got != 2*stagedPods+stagedEvents {
		t.Errorf("counted %d pods after the relist", got)
	}
}
