// Package kinds makes up objects of kinds other than pods, for benches/kinds.
//
// An object is a series of writes, each under the manager that makes it in a real cluster. The API
// server adds the rest: defaults, uids and managedFields. The same number always gives the same writes.
package kinds

import (
	"math/rand/v2"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"kinformer/conformance/shared/proof"
)

// Group is the API group of the custom resources.
const Group = "kinds.example.com"

// Kind is one resource, and the way to make its objects.
type Kind struct {
	Resource schema.GroupVersionResource
	Name     string
	generate func(d dice, number int) Object
}

// Object is a body to create, and the merge patches that follow.
type Object struct {
	Namespace, Name string
	Writes          []Write
}

// Write is one request.
type Write struct {
	Manager, Subresource string
	Body                 map[string]any
}

type (
	fields = map[string]any
	list   = []any
)

// All has every kind, by its plural.
var All = byPlural(
	kind("", "nodes", "Node", node),
	kind("apps", "deployments", "Deployment", deployment),
	kind("discovery.k8s.io", "endpointslices", "EndpointSlice", endpointSlice),
	kind("", "configmaps", "ConfigMap", configMap),
	kind("", "secrets", "Secret", secret),
	kind(Group, "certificates", "Certificate", certificate),
	kind(Group, "applications", "Application", application),
)

func kind(group, plural, name string, generate func(dice, int) Object) Kind {
	return Kind{schema.GroupVersionResource{Group: group, Version: "v1", Resource: plural}, name, generate}
}

func byPlural(kinds ...Kind) map[string]Kind {
	all := map[string]Kind{}
	for _, kind := range kinds {
		all[kind.Resource.Resource] = kind
	}
	return all
}

// Object makes the object of that number.
func (k Kind) Object(number int) Object {
	object := k.generate(newDice(k.Name, number), number)
	first := object.Writes[0].Body
	first["apiVersion"], first["kind"] = k.Resource.GroupVersion().String(), k.Name
	return object
}

// Definition is the CustomResourceDefinition of a kind in Group.
func (k Kind) Definition() map[string]any {
	return fields{
		"apiVersion": "apiextensions.k8s.io/v1",
		"kind":       "CustomResourceDefinition",
		"metadata":   fields{"name": k.Resource.GroupResource().String()},
		"spec": fields{
			"group": Group,
			"scope": "Namespaced",
			"names": fields{"kind": k.Name, "plural": k.Resource.Resource},
			"versions": list{fields{
				"name": "v1", "served": true, "storage": true,
				"subresources": fields{"status": fields{}},
				"schema":       fields{"openAPIV3Schema": fields{"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
			}},
		},
	}
}

func newDice(topic string, number int) dice {
	return dice{rand.New(rand.NewPCG(proof.Hash(topic), uint64(number)))}
}
