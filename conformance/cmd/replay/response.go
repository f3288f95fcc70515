package main

// How a list or a watch reaches the wire. It is compressed as kube-apiserver 1.37 does it.

import (
	"compress/gzip"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
)

const (
	writeSize = 256 << 10
	// A list of up to this many bytes is not compressed.
	gzipThreshold = 128 << 10
)

// response gathers a backlog into large writes. The real server writes once per event, but could
// not keep up with the faster clients that way. A write that fails abandons the request.
type response struct {
	http.ResponseWriter
	session *session
	tape    *tape
	// inShard says, by pod, whether it is sent. Without it, all are.
	inShard []bool
	// mayCompress holds until the headers are sent, if the client accepts gzip.
	mayCompress bool
	// compressor is nil for a plain body. Like the real server's, it writes straight to the
	// ResponseWriter, so the client gets frames of 4 KB.
	compressor *gzip.Writer
	// inMember says that compressor has been written to since the last flush.
	inMember bool

	buffer []byte
	// What buffer holds: a count of listed pods, and the records of changes.
	listed  int
	changes []int
}

func (r *response) selects(record int32) bool {
	return r.inShard == nil || r.inShard[r.session.history.corpus.PodOf[record]]
}

func (r *response) selected(records []int32) []int32 {
	if r.inShard == nil {
		return records
	}
	return slices.DeleteFunc(slices.Clone(records), func(record int32) bool { return !r.selects(record) })
}

func acceptsGzip(r *http.Request) bool {
	tokens := strings.Split(r.Header.Get("Accept-Encoding"), ",")
	return slices.ContainsFunc(tokens, func(token string) bool { return strings.TrimSpace(token) == "gzip" })
}

// chooseEncoding has an effect only the first time.
func (r *response) chooseEncoding(compress bool) {
	if compress && r.mayCompress {
		r.Header().Set("Content-Encoding", "gzip")
		r.Header().Set("Vary", "Accept-Encoding")
		r.compressor, _ = gzip.NewWriterLevel(r.ResponseWriter, gzip.BestSpeed)
	}
	r.mayCompress = false
}

// beginWatch sends the headers. A watch-list stays compressed for life, and no other watch is.
func (r *response) beginWatch(watchList bool) {
	r.chooseEncoding(watchList)
	r.flush()
}

func (r *response) podEvent(eventType string, record int) {
	encoding := r.tape.encoding
	r.buffer = encoding.openEvent(r.buffer, eventType, "Pod", r.tape.spans[record].length)
	r.pod(record, encoding.skip, encoding.closeEvent)
}

func (r *response) pod(record, skip int, closing string) {
	span, start := r.tape.spans[record], len(r.buffer)
	r.buffer = slices.Grow(r.buffer, span.length)[:start+span.length-skip]
	if _, err := r.session.history.file.ReadAt(r.buffer[start:], span.offset+int64(skip)); err != nil {
		log.Fatal(err)
	}
	r.buffer = append(r.buffer, closing...)
	if len(r.buffer) >= writeSize {
		r.write()
	}
}

func (r *response) event(eventType, kind string, object message) {
	encoding, encoded := r.tape.encoding, r.marshal(object)
	r.buffer = encoding.openEvent(r.buffer, eventType, kind, len(encoded))
	r.buffer = append(append(r.buffer, encoded[encoding.skip:]...), encoding.closeEvent...)
}

func (r *response) marshal(object message) []byte {
	encoded, err := r.tape.encoding.marshal(object)
	if err != nil {
		log.Fatal(err)
	}
	return encoded
}

// write empties the buffer, and leaves the gzip member open.
func (r *response) write() {
	if len(r.buffer) == 0 {
		return
	}
	r.chooseEncoding(len(r.buffer) > gzipThreshold)
	r.session.count(r.listed, r.changes)
	var out io.Writer = r.ResponseWriter
	if r.compressor != nil {
		out, r.inMember = r.compressor, true
	}
	_, err := out.Write(r.buffer)
	abandonOn(err)
	r.buffer, r.listed, r.changes = r.buffer[:0], 0, r.changes[:0]
}

// flush ends the gzip member, and sends it. The real server does so after a watch-list's bookmark,
// and whenever no event is waiting: a backlog is one member, and an event that comes alone is too.
func (r *response) flush() {
	r.write()
	if r.inMember {
		abandonOn(r.compressor.Flush())
		abandonOn(r.compressor.Close())
		r.compressor.Reset(r.ResponseWriter)
		r.inMember = false
	}
	abandonOn(http.NewResponseController(r.ResponseWriter).Flush())
}

func abandonOn(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}

// meteredListener counts what is written to a connection towards the current session.
type meteredListener struct {
	net.Listener
	current *atomic.Pointer[session]
}

func (l meteredListener) Accept() (net.Conn, error) {
	connection, err := l.Listener.Accept()
	return meteredConnection{connection, l.current}, err
}

type meteredConnection struct {
	net.Conn
	current *atomic.Pointer[session]
}

func (c meteredConnection) Write(bytes []byte) (int, error) {
	s := c.current.Load()
	s.locked(func() { s.served.Bytes += len(bytes) })
	return c.Conn.Write(bytes)
}
