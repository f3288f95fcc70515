// Command podmutator is the pod mutator of benches/webhook, on controller-runtime.
//
//	podmutator PORT CERTIFICATE-FOLDER
package main

import (
	"context"
	"crypto/tls"
	"log"
	"os"
	"strconv"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

type mutator struct{}

// Default labels the pod, and takes each image from a mirror.
func (mutator) Default(_ context.Context, pod *corev1.Pod) error {
	if pod.Labels == nil {
		pod.Labels = map[string]string{}
	}
	pod.Labels["example.com/mirrored"] = "true"
	for i := range pod.Spec.Containers {
		pod.Spec.Containers[i].Image = "mirror.example.com/" + pod.Spec.Containers[i].Image
	}
	return nil
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: podmutator PORT CERTIFICATE-FOLDER")
	}
	port, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	ctrllog.SetLogger(logr.Discard())
	// The API server calls a Service over HTTP/1.1.
	onlyHTTP1 := func(config *tls.Config) { config.NextProtos = []string{"http/1.1"} }
	server := webhook.NewServer(webhook.Options{
		Host:    "127.0.0.1",
		Port:    port,
		CertDir: os.Args[2],
		TLSOpts: []func(*tls.Config){onlyHTTP1},
	})
	server.Register("/mutate", admission.WithDefaulter[*corev1.Pod](scheme.Scheme, mutator{}))
	log.Fatal(server.Start(context.Background()))
}
