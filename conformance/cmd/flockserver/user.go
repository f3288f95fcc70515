package main

// The user, who scales Flocks and checks their pods.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
)

const (
	namespace = "flocks"
	image     = "registry.example.com/bird:1"
	// Flocks have from 1 to this many pods.
	largest = 5
	// stall is how long an operator may take over one round.
	stall = 2 * time.Minute
)

var flocks = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "flocks"}

type user struct {
	cluster
	flocks dynamic.ResourceInterface
	// random has a fixed seed, so every operator gets the same scalings.
	random *rand.Rand
	wanted []flock
	// podWrites is how many creates and deletes the sizes so far call for.
	podWrites int
}

type flock struct {
	name string
	uid  types.UID
	size int
}

func newUser(ctx context.Context, c cluster, count int) (*user, error) {
	u := &user{cluster: c, flocks: c.dynamic.Resource(flocks).Namespace(namespace), random: rand.New(rand.NewPCG(0, 0))}
	if err := u.clear(ctx); err != nil {
		return nil, err
	}
	for i := range count {
		name, size := fmt.Sprint("flock-", i), 1+u.random.IntN(largest)
		created, err := u.flocks.Create(ctx, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "example.com/v1",
			"kind":       "Flock",
			"metadata":   map[string]any{"name": name},
			"spec":       map[string]any{"replicas": size, "image": image},
		}}, metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		u.wanted = append(u.wanted, flock{name, created.GetUID(), size})
		u.podWrites += size
	}
	return u, nil
}

// clear removes the Lease too, or the next operator would wait for it to expire.
func (u *user) clear(ctx context.Context) error {
	err := u.typed.CoordinationV1().Leases(metav1.NamespaceDefault).Delete(ctx, operator, metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return errors.Join(
		u.flocks.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		u.typed.CoreV1().Pods(namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
	)
}

// scale settles between rounds, so no operator can merge two scalings of a Flock into one.
func (u *user) scale(ctx context.Context, times int) error {
	for ; times > 0; times -= len(u.wanted) {
		for i := range min(times, len(u.wanted)) {
			flock := &u.wanted[i]
			// Any size but the present one.
			size := 1 + (flock.size+u.random.IntN(largest-1))%largest
			u.podWrites += max(size-flock.size, flock.size-size)
			flock.size = size
			patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, size)
			if _, err := u.flocks.Patch(ctx, flock.name, types.MergePatchType, patch, metav1.PatchOptions{}, "scale"); err != nil {
				return err
			}
		}
		if err := u.settle(ctx); err != nil {
			return err
		}
	}
	return nil
}

// settle fails unless the pods are right by the time that every status says so.
func (u *user) settle(ctx context.Context) error {
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, stall, true, func(ctx context.Context) (bool, error) {
		list, err := u.flocks.List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		for _, flock := range list.Items {
			wanted, _, _ := unstructured.NestedInt64(flock.Object, "spec", "replicas")
			if current, _, _ := unstructured.NestedInt64(flock.Object, "status", "replicas"); current != wanted {
				return false, nil
			}
		}
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("wait for every Flock's status to match its spec: %w", err)
	}
	return u.checkPods(ctx)
}

func (u *user) checkPods(ctx context.Context) error {
	pods, err := u.typed.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	owned := map[types.UID]int{}
	for _, pod := range pods.Items {
		owner := metav1.GetControllerOf(&pod)
		if owner == nil || pod.Labels["example.com/flock"] != string(owner.UID) || pod.Spec.Containers[0].Image != image {
			return fmt.Errorf("pod %s has the wrong owner, label or image", pod.Name)
		}
		owned[owner.UID]++
	}
	for _, flock := range u.wanted {
		if owned[flock.uid] != flock.size {
			return fmt.Errorf("%s has %d pods, not %d", flock.name, owned[flock.uid], flock.size)
		}
	}
	if len(owned) != len(u.wanted) {
		return errors.New("some pods belong to no Flock")
	}
	return nil
}
