// Package testbed lets the benchmarks reach a real API server that may be written to.
package testbed

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Connect reads a kubeconfig, and refuses it unless its server is on loopback. The result has no
// rate limit.
func Connect(kubeconfig string) (*rest.Config, error) {
	file, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return nil, err
	}
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	return config, RequireLoopback(config)
}

// RequireLoopback keeps a benchmark from filling a cluster that someone uses.
func RequireLoopback(config *rest.Config) error {
	server, err := url.Parse(config.Host)
	if err != nil || server.Hostname() != "localhost" && !net.ParseIP(server.Hostname()).IsLoopback() {
		return fmt.Errorf("%s is not on loopback: load only a server that you can throw away", config.Host)
	}
	if config.Proxy != nil {
		return fmt.Errorf("%s is behind a proxy, and so may be another machine: remove proxy-url", config.Host)
	}
	return nil
}

// WaitUntilServed waits for a custom resource whose definition has just been created.
func WaitUntilServed(ctx context.Context, client dynamic.Interface, resource schema.GroupVersionResource) error {
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		_, err := client.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1})
		if errors.IsNotFound(err) {
			return false, nil
		}
		return true, err
	})
}
