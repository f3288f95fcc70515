// Command flockoperator is controller/examples/flock written on controller-runtime, for
// benches/operator. It reads KUBECONFIG.
//
// Both cache only the metadata of pods with the label, find a Flock's pods by an index on the owner,
// run four workers under a Lease, and make the same writes. Neither limits its own request rate or
// serves metrics. These differ, because the libraries do:
//
//   - This one counts its pod writes in flight, and unseen.go says why. kinformer's manager does that
//     for any controller.
//   - It sends pods as protobuf, and kinformer sends JSON.
//   - Its recorder tells Events apart by the Flock's resourceVersion, so each scaling creates one.
//     kinformer's merges those with equal text, and patches the count at most every 10 s.
//   - It records an Event on becoming the leader.
package main

import (
	"context"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

const (
	flockLabel = "example.com/flock"
	ownerIndex = "controller"
)

func main() {
	ctrl.SetLogger(klog.Background())
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	scheme := runtime.NewScheme()
	addFlocks(scheme)
	if err := corev1.AddToScheme(scheme); err != nil {
		return err
	}
	ours, err := labels.Parse(flockLabel)
	if err != nil {
		return err
	}
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Scheme: scheme,
		Cache: cache.Options{
			ByObject: map[client.Object]cache.ByObject{&corev1.Pod{}: {Label: ours}},
			// The example's types keep no managedFields either.
			DefaultTransform: cache.TransformStripManagedFields(),
		},
		// Without this, a stale Flock would have its status patched twice.
		Client:                  client.Options{Cache: &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}},
		Metrics:                 metricsserver.Options{BindAddress: "0"},
		LeaderElection:          true,
		LeaderElectionID:        "flock-operator",
		LeaderElectionNamespace: metav1.NamespaceDefault,
	})
	if err != nil {
		return err
	}

	pod := &metav1.PartialObjectMetadata{}
	pod.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	err = manager.GetFieldIndexer().IndexField(ctx, pod, ownerIndex, func(pod client.Object) []string {
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			return []string{string(owner.UID)}
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(manager).
		For(&Flock{}).
		Owns(&corev1.Pod{}, builder.OnlyMetadata).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Complete(&reconciler{Client: manager.GetClient(), recorder: manager.GetEventRecorder("flock-operator")})
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}
