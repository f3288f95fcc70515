// Command elector contends for a Lease in the namespace "default" with client-go's leader elector.
//
//	elector KUBECONFIG LEASE
//
// For each line of input, it prints whether it leads.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: elector KUBECONFIG LEASE")
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var leads atomic.Bool
	go leaderelection.RunOrDie(context.Background(), leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: "default", Name: os.Args[2]},
			Client:     coordination.NewForConfigOrDie(config),
			LockConfig: resourcelock.ResourceLockConfig{Identity: fmt.Sprint("go-", os.Getpid())},
		},
		LeaseDuration: 6 * time.Second,
		RenewDeadline: 5 * time.Second,
		RetryPeriod:   500 * time.Millisecond,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { leads.Store(true) },
			OnStoppedLeading: func() { leads.Store(false) },
		},
	})
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		fmt.Println(leads.Load())
	}
}
