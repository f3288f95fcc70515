package main

// The reconciler, step for step as in the example.

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// batch keeps one huge Flock from holding a worker for long.
const batch = 100

// untracked keeps pods out of the client's read-your-writes mode. See unseen.
var untracked = client.DisableReadYourWritesConsistency

type reconciler struct {
	client.Client
	recorder events.EventRecorder
	unseen   unseen
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var flock Flock
	if err := r.Get(ctx, request.NamespacedName, &flock); err != nil {
		if err = client.IgnoreNotFound(err); err == nil {
			r.unseen.forget(request.NamespacedName)
		}
		return ctrl.Result{}, err
	}
	if !flock.DeletionTimestamp.IsZero() {
		return ctrl.Result{}, nil
	}
	var owned metav1.PartialObjectMetadataList
	owned.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	if err := r.List(ctx, &owned, client.InNamespace(flock.Namespace), client.MatchingFields{ownerIndex: string(flock.UID)}, untracked); err != nil {
		return ctrl.Result{}, err
	}
	pods := slices.DeleteFunc(owned.Items, func(pod metav1.PartialObjectMetadata) bool { return !pod.DeletionTimestamp.IsZero() })
	if patience := r.unseen.wait(request.NamespacedName, pods); patience > 0 {
		// The pods' events bring the Flock back sooner.
		return ctrl.Result{RequeueAfter: patience}, nil
	}

	if err := r.scale(ctx, &flock, pods); err != nil {
		return ctrl.Result{}, err
	}
	if len(pods) != flock.Spec.Replicas {
		r.recorder.Eventf(&flock, nil, corev1.EventTypeNormal, "Scaling", "Reconcile", "Scaling to %d pods", flock.Spec.Replicas)
	}
	if flock.Status != nil && flock.Status.Replicas == len(pods) {
		return ctrl.Result{}, nil
	}
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status":{"replicas":%d}}`, len(pods)))
	return ctrl.Result{}, r.Status().Patch(ctx, &flock, patch)
}

func (r *reconciler) scale(ctx context.Context, flock *Flock, pods []metav1.PartialObjectMetadata) error {
	key, wanted := client.ObjectKeyFromObject(flock), flock.Spec.Replicas
	for range min(wanted-len(pods), batch) {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace:    flock.Namespace,
				GenerateName: flock.Name + "-",
				Labels:       map[string]string{flockLabel: string(flock.UID)},
			},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "bird", Image: flock.Spec.Image}}},
		}
		if err := ctrl.SetControllerReference(flock, pod, r.Scheme()); err != nil {
			return err
		}
		if err := r.Create(ctx, pod, untracked); err != nil {
			return err
		}
		r.unseen.expect(key, pod.UID, true)
	}
	for i := range min(len(pods)-wanted, batch) {
		pod := &pods[wanted+i]
		if err := r.Delete(ctx, pod, client.Preconditions{UID: &pod.UID}, untracked); client.IgnoreNotFound(err) != nil {
			return err
		}
		r.unseen.expect(key, pod.UID, false)
	}
	return nil
}
