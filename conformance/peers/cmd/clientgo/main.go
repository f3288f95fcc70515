// Command clientgo is client-go's entry in benches/compare: a shared informer on pods, with default
// settings, one index and one handler.
//
//	clientgo client-go|client-go-lean KUBECONFIG
//
// It answers the commands that benches/src/lib.rs describes.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"kinformer/conformance/shared/dialogue"
	"kinformer/conformance/shared/proof"
)

func main() {
	if len(os.Args) != 3 || !slices.Contains([]string{"client-go", "client-go-lean"}, os.Args[1]) {
		log.Fatal("usage: clientgo client-go|client-go-lean KUBECONFIG")
	}
	if err := run(os.Args[1] == "client-go-lean", os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(lean bool, kubeconfig string) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	informer := coreinformers.NewPodInformer(client, metav1.NamespaceAll, 0, cache.Indexers{
		"node": func(object any) ([]string, error) {
			if node := object.(*corev1.Pod).Spec.NodeName; node != "" {
				return []string{node}, nil
			}
			return nil, nil
		},
	})
	if lean {
		err := informer.SetTransform(func(object any) (any, error) {
			if pod, ok := object.(*corev1.Pod); ok {
				pod.ManagedFields = nil
			}
			return object, nil
		})
		if err != nil {
			return err
		}
	}
	var seen tally
	handler := cache.ResourceEventHandlerFuncs{AddFunc: seen.count, UpdateFunc: func(_, pod any) { seen.count(pod) }}
	if _, err := informer.AddEventHandler(handler); err != nil {
		return err
	}
	go informer.RunWithContext(context.Background())

	return dialogue.Answer(func(verb string, _ []string) (any, error) { return seen.answer(verb, informer.GetIndexer()) })
}

// tally is what the handler has seen.
type tally struct {
	mutex           sync.Mutex
	events, version int64
	// arrivals is nil until they are asked for.
	arrivals [][2]int64
}

func (t *tally) count(object any) {
	version, _ := strconv.ParseInt(object.(*corev1.Pod).ResourceVersion, 10, 64)
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.events++
	t.version = max(t.version, version)
	if t.arrivals != nil {
		t.arrivals = append(t.arrivals, [2]int64{version, time.Now().UnixNano()})
	}
}

func (t *tally) answer(command string, store cache.Indexer) (any, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	switch command {
	case "progress":
		return map[string]int64{"events": t.events, "version": t.version}, nil
	case "arrivals":
		arrivals := append([][2]int64{}, t.arrivals...)
		t.arrivals = [][2]int64{}
		return arrivals, nil
	case "proof":
		onNode, err := store.ByIndex("node", proof.Node)
		held := proof.Proof{OnNode: len(onNode)}
		for _, object := range store.List() {
			pod := object.(*corev1.Pod)
			held.Add(pod.Namespace+"/"+pod.Name, pod.ResourceVersion)
		}
		return held, err
	}
	return nil, fmt.Errorf("unknown command %q", command)
}
