// Command kindserver is the API server's side of benches/kinds.
//
//	kindserver KUBECONFIG
//
// The server must be on loopback. Each line of standard input gets a line of JSON:
//
//	load PLURAL N   create those of the kind's first N objects that are missing
//	expect PLURAL   what a cache of the kind must hold now
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"kinformer/conformance/internal/kinds"
	"kinformer/conformance/internal/testbed"
	"kinformer/conformance/shared/dialogue"
	"kinformer/conformance/shared/proof"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("kindserver: ")
	if len(os.Args) != 2 {
		log.Fatal("usage: kindserver KUBECONFIG")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

type server struct {
	objects  dynamic.Interface
	metadata metadata.Interface
	// namespaces maps each name to a function that creates it, once.
	namespaces sync.Map
}

func run(ctx context.Context, kubeconfig string) error {
	config, err := testbed.Connect(kubeconfig)
	if err != nil {
		return err
	}
	s := &server{objects: dynamic.NewForConfigOrDie(config), metadata: metadata.NewForConfigOrDie(config)}
	return dialogue.Serve(func(verb string, arguments []string) (any, error) {
		if len(arguments) == 0 || kinds.All[arguments[0]].Name == "" {
			return nil, fmt.Errorf("%s %v: unknown kind", verb, arguments)
		}
		kind := kinds.All[arguments[0]]
		switch {
		case verb == "load" && len(arguments) == 2:
			count, err := strconv.Atoi(arguments[1])
			if err != nil {
				return nil, err
			}
			return nil, s.load(ctx, kind, count)
		case verb == "expect":
			versions, err := s.versions(ctx, kind)
			var expected proof.Proof
			for key, version := range versions {
				expected.Add(key.String(), version)
			}
			return expected, err
		}
		return nil, fmt.Errorf("unknown command %s %v", verb, arguments)
	})
}

// versions is the resourceVersion of each object on the server.
func (s *server) versions(ctx context.Context, kind kinds.Kind) (map[cache.ObjectName]string, error) {
	list, err := s.metadata.Resource(kind.Resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	versions := map[cache.ObjectName]string{}
	for _, object := range list.Items {
		versions[cache.MetaObjectToName(&object)] = object.ResourceVersion
	}
	return versions, nil
}

func (s *server) load(ctx context.Context, kind kinds.Kind, count int) error {
	if kind.Resource.Group == kinds.Group {
		if err := s.define(ctx, kind); err != nil {
			return fmt.Errorf("define %s: %w", kind.Name, err)
		}
	}
	present, err := s.versions(ctx, kind)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for number := 0; number < count && ctx.Err() == nil; number++ {
		object := kind.Object(number)
		if present[cache.NewObjectName(object.Namespace, object.Name)] == "" {
			group.Go(func() error { return s.write(ctx, kind, object) })
		}
	}
	return group.Wait()
}

func (s *server) define(ctx context.Context, kind kinds.Kind) error {
	definitions := apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")
	if err := s.ensure(ctx, definitions, kind.Definition()); err != nil {
		return err
	}
	return testbed.WaitUntilServed(ctx, s.objects, kind.Resource)
}

func (s *server) write(ctx context.Context, kind kinds.Kind, object kinds.Object) error {
	if object.Namespace != "" {
		create, _ := s.namespaces.LoadOrStore(object.Namespace, sync.OnceValue(func() error {
			namespace := map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": object.Namespace}}
			return s.ensure(ctx, corev1.SchemeGroupVersion.WithResource("namespaces"), namespace)
		}))
		if err := create.(func() error)(); err != nil {
			return err
		}
	}
	first := object.Writes[0]
	_, err := s.objects.Resource(kind.Resource).Namespace(object.Namespace).
		Create(ctx, &unstructured.Unstructured{Object: first.Body}, metav1.CreateOptions{FieldManager: first.Manager, FieldValidation: "Strict"})
	if err != nil {
		return err
	}
	for _, write := range object.Writes[1:] {
		patch, err := json.Marshal(write.Body)
		if err != nil {
			return err
		}
		options := metav1.PatchOptions{FieldManager: write.Manager, FieldValidation: "Strict"}
		_, err = s.metadata.Resource(kind.Resource).Namespace(object.Namespace).
			Patch(ctx, object.Name, types.MergePatchType, patch, options, write.Subresource)
		if err != nil {
			return err
		}
	}
	return nil
}

// ensure creates an object that has no namespace, unless it exists.
func (s *server) ensure(ctx context.Context, resource schema.GroupVersionResource, object map[string]any) error {
	_, err := s.objects.Resource(resource).Create(ctx, &unstructured.Unstructured{Object: object}, metav1.CreateOptions{})
	if errors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
