package main

// Lists and watches of /api/v1/pods.

import (
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"kinformer/conformance/internal/corpus"
)

// serve starts the server, and writes a kubeconfig for it.
func serve(h *history, kubeconfig string) (commands, error) {
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	var current atomic.Pointer[session]
	current.Store(newSession(h))
	routes := http.NewServeMux()
	routes.HandleFunc("GET /api/v1/pods", func(w http.ResponseWriter, r *http.Request) { current.Load().ServeHTTP(w, r) })
	server := &http.Server{Handler: routes, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	go func() { log.Fatal(server.ServeTLS(meteredListener{listener, &current}, "", "")) }()

	config := clientcmdapi.NewConfig()
	config.Clusters["replay"] = &clientcmdapi.Cluster{Server: "https://" + listener.Addr().String(), CertificateAuthorityData: chain}
	config.AuthInfos["replay"] = &clientcmdapi.AuthInfo{Token: "unchecked"}
	config.Contexts["replay"] = &clientcmdapi.Context{Cluster: "replay", AuthInfo: "replay"}
	config.CurrentContext = "replay"

	return func(verb string, numbers [2]int) (reply any, err error) {
		switch s := current.Load(); verb {
		case "reset":
			fresh := newSession(h)
			fresh.filters = numbers[0] == 1
			current.Store(fresh)
		case "play":
			s.play(numbers[0])
		case "expire":
			s.expire()
		case "served":
			reply = s.report()
		case "expect":
			head, _, _ := s.position()
			reply = h.expect(head, numbers[0], numbers[1])
		case "published":
			s.locked(func() { reply = s.published })
		default:
			err = fmt.Errorf("unknown command %q", verb)
		}
		return reply, err
	}, clientcmd.WriteToFile(*config, kubeconfig)
}

func (s *session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	wanted := jsonEncoding
	if strings.HasPrefix(r.Header.Get("Accept"), protobufEncoding.listType) {
		wanted = protobufEncoding
	}
	i := slices.IndexFunc(s.history.tapes, func(t *tape) bool { return t.encoding == wanted })
	if i < 0 {
		log.Fatalf("a client asked for %s, which is not among -encodings", wanted.name)
	}
	s.locked(func() { s.served.Encoding, s.served.Protocol = wanted.name, r.Proto })
	out := &response{ResponseWriter: w, session: s, tape: s.history.tapes[i], mayCompress: acceptsGzip(r)}
	if selector := r.FormValue("shardSelector"); s.filters && selector != "" {
		var err error
		if out.inShard, err = s.history.shard(selector); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	}
	if watch, _ := strconv.ParseBool(r.FormValue("watch")); watch {
		s.watch(out, r)
	} else {
		s.list(out, r)
	}
}

func (s *session) list(out *response, r *http.Request) {
	head, _, _ := s.position()
	start := 0
	if token := r.FormValue("continue"); token != "" {
		present := head
		if _, err := fmt.Sscanf(token, "%d-%d", &head, &start); err != nil || head < 0 || head > present || start < 0 || start > len(s.history.keys) {
			http.Error(out, "bad continue token", http.StatusBadRequest)
			return
		}
	}
	records := out.selected(s.snapshot(head))
	records = records[min(start, len(records)):]
	list := &metav1.ListMeta{ResourceVersion: corpus.Version(head - 1)}
	if limit, _ := strconv.Atoi(r.FormValue("limit")); 0 < limit && limit < len(records) && r.FormValue("resourceVersion") != "0" {
		list.Continue = fmt.Sprintf("%d-%d", head, start+limit)
		list.RemainingItemCount = new(int64(len(records) - limit))
		records = records[:limit]
	}
	lengths := make([]int, len(records))
	for i, record := range records {
		lengths[i] = out.tape.spans[record].length
	}
	encoding := out.tape.encoding
	out.Header().Set("Content-Type", encoding.listType)
	out.buffer = encoding.openList(out.buffer, out.marshal(list), lengths)
	for i, record := range records {
		out.buffer = encoding.openItem(out.buffer, i == 0, lengths[i])
		out.listed++
		out.pod(int(record), 0, "")
	}
	out.buffer = append(out.buffer, encoding.closeList...)
	out.flush()
}

func (s *session) watch(out *response, r *http.Request) {
	var timeout <-chan time.Time
	if seconds, _ := strconv.Atoi(r.FormValue("timeoutSeconds")); seconds > 0 {
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	out.Header().Set("Content-Type", out.tape.encoding.watchType)
	sendInitial := r.FormValue("sendInitialEvents") == "true"
	watchList := sendInitial && r.FormValue("allowWatchBookmarks") == "true"
	s.locked(func() { s.watches[out] = 0 })
	defer s.locked(func() { delete(s.watches, out) })
	out.beginWatch(watchList)

	version, _ := strconv.Atoi(r.FormValue("resourceVersion"))
	position := version - corpus.FirstVersion + 1
	if sendInitial || version == 0 {
		position, _, _ = s.position()
		for _, record := range out.selected(s.snapshot(position)) {
			out.listed++
			out.podEvent("ADDED", int(record))
		}
	}
	if watchList {
		out.event("BOOKMARK", "Pod", &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: corpus.Version(position - 1),
			Annotations:     map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}})
		out.flush()
	}
	for {
		head, oldest, moved := s.position()
		if position < oldest {
			out.event("ERROR", "Status", expired)
			out.flush()
			return
		}
		for ; position < head; position++ {
			if out.selects(int32(position)) {
				out.changes = append(out.changes, position)
				out.podEvent("MODIFIED", position)
			}
		}
		out.flush()
		s.locked(func() { s.watches[out] = position })
		select {
		case <-moved:
		case <-timeout:
			return
		case <-r.Context().Done():
			return
		}
	}
}
