package main

import (
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"kinformer/conformance/internal/corpus"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestClientGoReadsTheSameHistoryInBothEncodings(t *testing.T) {
	const pods, events = 30, 40
	options := corpus.Options{Shapes: "../../../benches/pods", Pods: pods, Events: events, PodsPerOwner: 2, MixedPhases: true}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	control := must(serve(must(record(options, []string{"json", "protobuf"}, t.TempDir())), kubeconfig))

	var histories [2][]corev1.Pod
	for i, encoding := range []*encoding{jsonEncoding, protobufEncoding} {
		must(obey(control, "reset"))
		config := must(clientcmd.BuildConfigFromFlags("", kubeconfig))
		config.ContentType = encoding.listType
		client := must(typedcorev1.NewForConfig(config)).Pods("")
		first := must(client.List(t.Context(), metav1.ListOptions{Limit: 20}))
		second := must(client.List(t.Context(), metav1.ListOptions{Limit: 20, Continue: first.Continue}))
		listed := append(first.Items, second.Items...)
		if len(first.Items) != 20 || len(listed) != pods || second.Continue != "" {
			t.Fatalf("%s: pages of %d and %d", encoding.name, len(first.Items), len(second.Items))
		}

		stream := must(client.Watch(t.Context(), metav1.ListOptions{SendInitialEvents: new(true), AllowWatchBookmarks: true}))
		defer stream.Stop()
		take := func(count int, eventType watch.EventType) (taken []corev1.Pod) {
			for range count {
				event := <-stream.ResultChan()
				if event.Type != eventType {
					t.Fatalf("%s: got %v, want %s", encoding.name, event, eventType)
				}
				taken = append(taken, *event.Object.(*corev1.Pod))
			}
			return taken
		}
		if !equality.Semantic.DeepEqual(take(pods, watch.Added), listed) {
			t.Errorf("%s: the watch-list differs from the list", encoding.name)
		}
		take(1, watch.Bookmark)
		must(obey(control, "play 0"))
		histories[i] = append(listed, take(events, watch.Modified)...)
		must(obey(control, "expire"))
		if event := <-stream.ResultChan(); !errors.IsResourceExpired(errors.FromObject(event.Object)) {
			t.Errorf("%s: got %v, want 410", encoding.name, event)
		}
		if got := must(obey(control, "served")).(served); got.Encoding != encoding.name || got.Pods != 2*pods+events {
			t.Errorf("%s: served %+v", encoding.name, got)
		}
	}
	if !equality.Semantic.DeepEqual(histories[0], histories[1]) {
		t.Error("JSON and protobuf differ")
	}
}
