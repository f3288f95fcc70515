package testbed

import (
	"net/http"
	"testing"

	"k8s.io/client-go/rest"
)

func TestOnlyLoopbackMayBeLoaded(t *testing.T) {
	for host, allowed := range map[string]bool{
		"https://127.0.0.1:6443":        true,
		"https://[::1]:6443":            true,
		"https://localhost":             true,
		"https://192.0.2.1":             false,
		"https://127.0.0.1.example.com": false,
		"https://localhost.example.com": false,
		"https://localhost@example.com": false,
		"":                              false,
	} {
		if err := RequireLoopback(&rest.Config{Host: host}); (err == nil) != allowed {
			t.Errorf("%q: got %v", host, err)
		}
	}
	if RequireLoopback(&rest.Config{Host: "https://127.0.0.1", Proxy: http.ProxyURL(nil)}) == nil {
		t.Error("a server behind a proxy was taken for a local one")
	}
}
