// Command follower is client-go's entry wherever its informer is compared with ours: a shared
// informer on pods, with default settings.
//
//	follower KUBECONFIG [FIELD-SELECTOR]
//
// For each line of input, it prints one of JSON: the uid and resourceVersion of each cached key.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	if len(os.Args) != 2 && len(os.Args) != 3 {
		log.Fatal("usage: follower KUBECONFIG [FIELD-SELECTOR]")
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	selectFields := func(options *metav1.ListOptions) { options.FieldSelector = strings.Join(os.Args[2:], "") }
	informer := coreinformers.NewFilteredPodInformer(kubernetes.NewForConfigOrDie(config), corev1.NamespaceAll, 0, nil, selectFields)
	go informer.RunWithContext(context.Background())

	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		versions := map[string][2]string{}
		for _, object := range informer.GetStore().List() {
			pod := object.(*corev1.Pod)
			versions[pod.Namespace+"/"+pod.Name] = [2]string{string(pod.UID), pod.ResourceVersion}
		}
		if err := json.NewEncoder(os.Stdout).Encode(versions); err != nil {
			log.Fatal(err)
		}
	}
}
