// Command kindclient is client-go's entry in benches/kinds: a shared informer with default settings
// and one handler. It is typed for a built-in kind, and dynamic for a custom resource.
//
//	kindclient client-go API_VERSION PLURAL LABEL_SELECTOR KUBECONFIG
//
// It speaks as benches/src/bin/kinds-kinformer/client.rs describes.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	appsinformers "k8s.io/client-go/informers/apps/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"kinformer/conformance/shared/dialogue"
	"kinformer/conformance/shared/proof"
)

func main() {
	if len(os.Args) != 6 || os.Args[1] != "client-go" {
		log.Fatal("usage: kindclient client-go API_VERSION PLURAL LABEL_SELECTOR KUBECONFIG")
	}
	if err := run(os.Args[2], os.Args[3], os.Args[4], os.Args[5]); err != nil {
		log.Fatal(err)
	}
}

func run(apiVersion, plural, selector, kubeconfig string) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	version, err := schema.ParseGroupVersion(apiVersion)
	if err != nil {
		return err
	}
	informer := newInformer(config, version.WithResource(plural), selector)
	var events atomic.Int64
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { events.Add(1) }})
	if err != nil {
		return err
	}
	go informer.RunWithContext(context.Background())
	select {
	case <-handler.HasSyncedChecker().Done():
	case <-time.After(5 * time.Minute):
		return errors.New("the informer has not synced in 5 minutes")
	}

	return dialogue.Serve(func(string, []string) (any, error) {
		// The second collection empties the sync.Pools.
		runtime.GC()
		runtime.GC()
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		var held proof.Proof
		for _, object := range informer.GetStore().List() {
			meta := object.(metav1.Object)
			held.Add(cache.MetaObjectToName(meta).String(), meta.GetResourceVersion())
		}
		return map[string]any{"proof": held, "events": events.Load(), "heap_bytes": memory.HeapAlloc}, nil
	})
}

// newInformer adds no index, though an informer factory would add one by namespace.
func newInformer(config *rest.Config, resource schema.GroupVersionResource, selector string) cache.SharedIndexInformer {
	const all = metav1.NamespaceAll
	selected := func(options *metav1.ListOptions) { options.LabelSelector = selector }
	typed := kubernetes.NewForConfigOrDie(config)
	switch resource.Resource {
	case "nodes":
		return coreinformers.NewFilteredNodeInformer(typed, 0, nil, selected)
	case "deployments":
		return appsinformers.NewFilteredDeploymentInformer(typed, all, 0, nil, selected)
	case "endpointslices":
		return discoveryinformers.NewFilteredEndpointSliceInformer(typed, all, 0, nil, selected)
	case "configmaps":
		return coreinformers.NewFilteredConfigMapInformer(typed, all, 0, nil, selected)
	case "secrets":
		return coreinformers.NewFilteredSecretInformer(typed, all, 0, nil, selected)
	}
	return dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), resource, all, 0, nil, selected).Informer()
}
