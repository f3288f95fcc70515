package main

// The same pods on a real API server.

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"kinformer/conformance/internal/corpus"
	"kinformer/conformance/internal/testbed"
	"kinformer/conformance/shared/proof"
)

func connect(kubeconfig string, options corpus.Options) (commands, error) {
	file, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	client, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return func(verb string, numbers [2]int) (any, error) {
		switch verb {
		case "load":
			if err := testbed.RequireLoopback(config); err != nil {
				return nil, err
			}
			return nil, load(client, options)
		case "expect":
			return survey(client, expectation{shard: numbers[0], shards: numbers[1]})
		}
		return nil, fmt.Errorf("unknown command %q", verb)
	}, nil
}

// load creates the pods that are missing, then reports their status, each under the usual manager.
func load(client typedcorev1.CoreV1Interface, options corpus.Options) error {
	options.Events = 0
	c, err := corpus.New(options)
	if err != nil {
		return err
	}
	ctx := context.Background()
	var prepared sync.Map
	return c.Each(8, func(_ int, wanted *corev1.Pod) error {
		prepare, _ := prepared.LoadOrStore(wanted.Namespace, sync.OnceValue(func() error { return createNamespace(client, wanted.Namespace) }))
		if err := prepare.(func() error)(); err != nil {
			return err
		}
		pod, pods := wanted.DeepCopy(), client.Pods(wanted.Namespace)
		pod.UID, pod.ResourceVersion, pod.ManagedFields = "", "", nil
		pod, err := pods.Create(ctx, pod, metav1.CreateOptions{FieldManager: "kube-controller-manager"})
		if err != nil {
			return unlessPresent(err)
		}
		pod.Status = wanted.Status
		_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{FieldManager: "kubelet"})
		return err
	})
}

func createNamespace(client typedcorev1.CoreV1Interface, name string) error {
	ctx := context.Background()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if _, err := client.Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); unlessPresent(err) != nil {
		return err
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	_, err := client.ServiceAccounts(name).Create(ctx, account, metav1.CreateOptions{})
	return unlessPresent(err)
}

func unlessPresent(err error) error {
	if errors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func survey(client typedcorev1.CoreV1Interface, e expectation) (expectation, error) {
	for page := (metav1.ListOptions{Limit: 500}); ; {
		list, err := client.Pods("").List(context.Background(), page)
		if err != nil {
			return e, err
		}
		for _, pod := range list.Items {
			e.add(pod.Namespace+"/"+pod.Name, string(pod.UID), pod.ResourceVersion, pod.Spec.NodeName == proof.Node)
		}
		if page.Continue = list.Continue; page.Continue == "" {
			return e, nil
		}
	}
}
