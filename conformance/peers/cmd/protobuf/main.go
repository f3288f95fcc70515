// Command protobuf describes how k8s.io/api encodes its kinds.
//
//	protobuf table FILE
//	protobuf pairs COUNT
//
// "table" brings the schema in FILE, which the watch crate decodes with, up to date. It keeps the
// fields that earlier releases had. "pairs" prints a zero-valued object and COUNT seeded random
// objects of every kind, each as JSON and as protobuf, to test it against.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	admissionv1beta1 "k8s.io/api/admission/v1beta1"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	imagepolicyv1alpha1 "k8s.io/api/imagepolicy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
)

func main() {
	out := bufio.NewWriter(os.Stdout)
	if err := errors.Join(run(out, os.Args[1:]), out.Flush()); err != nil {
		fmt.Fprintln(os.Stderr, "protobuf:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, args []string) error {
	kinds, err := builtInKinds()
	if err != nil {
		return err
	}
	switch {
	case len(args) == 2 && args[0] == "table":
		return updateTable(args[1], kinds)
	case len(args) == 2 && args[0] == "pairs":
		count, err := strconv.Atoi(args[1])
		if err != nil {
			return err
		}
		return writePairs(out, kinds, count)
	}
	return errors.New("usage: protobuf table FILE | protobuf pairs COUNT")
}

func updateTable(path string, kinds []kind) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	earlier, err := parseMessages(string(text))
	if err != nil {
		return err
	}
	current, err := describe(kinds)
	if err != nil {
		return err
	}
	if err := current.keep(earlier); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(current.String()), 0o644)
}

// kind is a Go type under the name that it travels by.
type kind struct {
	schema.GroupVersionKind
	goType reflect.Type
}

// builtInKinds returns the kinds of k8s.io/api, and the meta kinds such as Status.
// Lists are left out: the decoder splits them itself.
func builtInKinds() ([]kind, error) {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(
		clientscheme.AddToScheme,
		// These have no typed client.
		admissionv1.AddToScheme,
		admissionv1beta1.AddToScheme,
		apidiscoveryv2.AddToScheme,
		imagepolicyv1alpha1.AddToScheme,
	)
	if err := groups.AddToScheme(scheme); err != nil {
		return nil, err
	}
	kinds := []kind{
		{metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"), reflect.TypeFor[metav1.PartialObjectMetadata]()},
	}
	for name, goType := range scheme.AllKnownTypes() {
		// Every group registers Status and the like again. They travel as v1.
		if name.GroupVersion().String() != "v1" && !strings.HasPrefix(goType.PkgPath(), "k8s.io/api/") {
			continue
		}
		if items, isList := goType.FieldByName("Items"); isList {
			// The decoder relies on every list having this one layout.
			metadata, _ := goType.FieldByName("ListMeta")
			if fieldNumber(metadata) != 1 || fieldNumber(items) != 2 {
				return nil, fmt.Errorf("%v is not {1: metadata, 2: items}", name)
			}
			continue
		}
		if strings.HasSuffix(name.Kind, "List") {
			continue // Discovery's lists are not collections.
		}
		kinds = append(kinds, kind{name, goType})
	}
	slices.SortFunc(kinds, func(a, b kind) int { return strings.Compare(a.String(), b.String()) })
	return kinds, nil
}
