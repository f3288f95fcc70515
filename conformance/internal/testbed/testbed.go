// Package testbed is what the benchmarks' Go programs share: reaching a real API server that may be
// written to, and answering the Rust program that runs them.
package testbed

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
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

// Serve prints a line to say that the program is ready. It then answers each line of standard input,
// split into words, with a line of JSON, until that input closes or an answer fails.
func Serve(answer func(verb string, arguments []string) (any, error)) error {
	output := json.NewEncoder(os.Stdout)
	err := output.Encode(nil)
	for input := bufio.NewScanner(os.Stdin); err == nil && input.Scan(); {
		words := strings.Split(input.Text(), " ")
		var reply any
		if reply, err = answer(words[0], words[1:]); err == nil {
			err = output.Encode(reply)
		}
	}
	return err
}
