package main

// The Flock type, as controller/examples/flock/crd.yaml defines it.

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Flock keeps a number of pods.
type Flock struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   FlockSpec    `json:"spec"`
	Status *FlockStatus `json:"status,omitempty"`
}

// FlockSpec is what is wanted.
type FlockSpec struct {
	Replicas int    `json:"replicas"`
	Image    string `json:"image"`
}

// FlockStatus is what there is.
type FlockStatus struct {
	Replicas int `json:"replicas"`
}

// FlockList is a list of Flocks.
type FlockList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Flock `json:"items"`
}

func addFlocks(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &Flock{}, &FlockList{})
	metav1.AddToGroupVersion(scheme, version)
}

func (f *Flock) DeepCopyObject() runtime.Object {
	clone := *f
	f.ObjectMeta.DeepCopyInto(&clone.ObjectMeta)
	if f.Status != nil {
		clone.Status = new(*f.Status)
	}
	return &clone
}

func (l *FlockList) DeepCopyObject() runtime.Object {
	clone := &FlockList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: make([]Flock, len(l.Items))}
	for i := range l.Items {
		clone.Items[i] = *l.Items[i].DeepCopyObject().(*Flock)
	}
	return clone
}
