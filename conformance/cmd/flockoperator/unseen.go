package main

// Pod writes that the cache does not show yet.

import (
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A pod that someone else deletes at once may never be listed, so the wait for it has an end.
const patience = 5 * time.Minute

// unseen keeps a reconcile on a stale cache from creating surplus pods, as the ReplicaSet
// controller's expectations do.
//
// controller-runtime's read-your-writes mode cannot do that here. A write there blocks only reads of
// the same representation, and a pod cannot be created as metadata: the create would start a second
// informer, of whole pods, and the list of metadata would still not wait.
type unseen struct {
	mutex  sync.Mutex
	writes map[types.NamespacedName][]write
}

type write struct {
	pod     types.UID
	created bool
	at      time.Time
}

// expect records that a pod of the Flock was created, or else deleted.
func (u *unseen) expect(flock types.NamespacedName, pod types.UID, created bool) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if u.writes == nil {
		u.writes = map[types.NamespacedName][]write{}
	}
	u.writes[flock] = append(u.writes[flock], write{pod, created, time.Now()})
}

// wait is how much longer to wait for the Flock's live pods to show its writes. It is 0 if they do.
func (u *unseen) wait(flock types.NamespacedName, pods []metav1.PartialObjectMetadata) time.Duration {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	for _, w := range u.writes[flock] {
		listed := slices.ContainsFunc(pods, func(pod metav1.PartialObjectMetadata) bool { return pod.UID == w.pod })
		if left := patience - time.Since(w.at); listed != w.created && left > 0 {
			return left
		}
	}
	delete(u.writes, flock)
	return 0
}

func (u *unseen) forget(flock types.NamespacedName) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	delete(u.writes, flock)
}
