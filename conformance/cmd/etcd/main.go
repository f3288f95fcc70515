// Command etcd is a current etcd, which kube-apiserver needs to serve watch-lists.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	etcdmain.Main(os.Args)
}
