// Command flockserver is the API server's side of benches/operator: it installs the flock example's
// manifests, plays the user who scales Flocks, and counts the operator's requests.
//
//	flockserver KUBECONFIG EXAMPLE_FOLDER OPERATOR_KUBECONFIG
//
// The server must be on loopback. The last file is written, for the operator's ServiceAccount. Each
// line of standard input gets a line of JSON:
//
//	reset N    remove what an earlier operator left, and create N Flocks without pods
//	settle     wait until every Flock has its pods and its status
//	scale N    change the size of a Flock N times, settling after each round of all the Flocks
//	finish     wait until the operator is quiet, check the pods again, and say what it has sent
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"kinformer/conformance/internal/testbed"
	"kinformer/conformance/shared/dialogue"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("flockserver: ")
	if len(os.Args) != 4 {
		log.Fatal("usage: flockserver KUBECONFIG EXAMPLE_FOLDER OPERATOR_KUBECONFIG")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

// cluster is the server, as its administrator.
type cluster struct {
	config  *rest.Config
	typed   kubernetes.Interface
	dynamic dynamic.Interface
}

func run(ctx context.Context, kubeconfig, example, operatorKubeconfig string) error {
	config, err := testbed.Connect(kubeconfig)
	if err != nil {
		return err
	}
	c := cluster{config, kubernetes.NewForConfigOrDie(config), dynamic.NewForConfigOrDie(config)}
	if err := c.install(ctx, example); err != nil {
		return err
	}
	if err := c.writeKubeconfig(ctx, operatorKubeconfig); err != nil {
		return err
	}

	var (
		u      *user
		before map[string]int
	)
	return dialogue.Serve(func(verb string, arguments []string) (reply any, err error) {
		var count int
		if len(arguments) > 0 {
			if count, err = strconv.Atoi(arguments[0]); err != nil {
				return nil, err
			}
		}
		switch {
		case verb == "reset" && count > 0:
			if u, err = newUser(ctx, c, count); err == nil {
				before, err = c.requests(ctx)
			}
			return nil, err
		case u == nil:
			return nil, fmt.Errorf("%s: reset must come first", verb)
		case verb == "settle":
			return nil, u.settle(ctx)
		case verb == "scale":
			return nil, u.scale(ctx, count)
		case verb == "finish":
			sent, err := c.requestsOnceQuiet(ctx)
			if err != nil {
				return nil, err
			}
			for class := range sent {
				sent[class] -= before[class]
			}
			return map[string]any{"requests": sent, "pod_writes_needed": u.podWrites}, u.settle(ctx)
		}
		return nil, fmt.Errorf("unknown command %q", verb)
	})
}
