package kinds

// Nodes of a cloud's node pools, with the status that a kubelet reports.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

func nodeName(number int) string {
	return fmt.Sprintf("ip-%s-%x.eu-west-1.compute.internal", strings.ReplaceAll(newDice("address", number).ip(), ".", "-"), number)
}

func (d dice) zone() string { return "eu-west-1" + d.pick("a", "b", "c") }

func node(d dice, number int) Object {
	// The nodes of a pool share a machine type and an operating system.
	pool := newDice("pool", d.popular(24))
	size := pool.IntN(5)
	cores := 4 << size
	machine := fmt.Sprintf("%s.%dxlarge", pool.pick("m6i", "m7g", "c6a", "r6i", "g5"), 1<<size)
	poolName, architecture := pool.phrase("-", 1, 2), pool.pick("amd64", "amd64", "arm64")
	name, zone, instance, address := nodeName(number), d.zone(), "i-0"+d.hex(16), newDice("address", number).ip()

	spec := fields{"providerID": "aws:///" + zone + "/" + instance}
	if pool.chance(40) {
		spec["taints"] = list{fields{"key": "dedicated", "value": poolName, "effect": "NoSchedule"}}
	}
	labels := fields{
		"kubernetes.io/hostname": name, "kubernetes.io/arch": architecture, "kubernetes.io/os": "linux",
		"beta.kubernetes.io/arch": architecture, "beta.kubernetes.io/os": "linux",
		"node.kubernetes.io/instance-type": machine, "beta.kubernetes.io/instance-type": machine,
		"topology.kubernetes.io/region": "eu-west-1", "topology.kubernetes.io/zone": zone,
		"failure-domain.beta.kubernetes.io/region": "eu-west-1", "failure-domain.beta.kubernetes.io/zone": zone,
		"nodes.example.com/pool": poolName, "nodes.example.com/image": "ami-0" + pool.hex(16),
		"nodes.example.com/capacity-type": d.pick("on-demand", "spot"),
	}
	for range pool.IntN(8) {
		labels["example.com/"+pool.phrase("-", 1, 2)] = pool.word()
	}
	registered := fields{"spec": spec, "metadata": fields{"name": name, "labels": labels, "annotations": fields{
		"alpha.kubernetes.io/provided-node-ip":                   address,
		"csi.volume.kubernetes.io/nodeid":                        toJSON(fields{"ebs.csi.aws.com": instance}, ""),
		"volumes.kubernetes.io/controller-managed-attach-detach": "true",
	}}}

	resources := func(millicores, kibibytes int) fields {
		return fields{
			"cpu": fmt.Sprint(millicores, "m"), "memory": fmt.Sprint(kibibytes, "Ki"), "pods": "110",
			"ephemeral-storage": fmt.Sprint(pool.between(50e6, 500e6), "Ki"), "hugepages-1Gi": "0", "hugepages-2Mi": "0",
		}
	}
	memory := cores*4_000_000 + 4*d.IntN(3000)
	status := fields{
		"capacity":    resources(cores*1000, memory),
		"allocatable": resources(cores*1000-90, memory-1_500_000),
		"addresses": list{
			fields{"type": "InternalIP", "address": address},
			fields{"type": "InternalDNS", "address": name},
			fields{"type": "Hostname", "address": name},
		},
		"daemonEndpoints": fields{"kubeletEndpoint": fields{"Port": 10250}},
		"nodeInfo": fields{
			"machineID": d.hex(32), "systemUUID": d.uid(), "bootID": d.uid(),
			"architecture": architecture, "operatingSystem": "linux",
			"kernelVersion":           fmt.Sprintf("6.12.%d-%d.amzn2023", pool.IntN(60), pool.IntN(200)),
			"osImage":                 "Amazon Linux 2023." + pool.version(),
			"containerRuntimeVersion": "containerd://2.1." + pool.pick("3", "4", "5"),
			"kubeletVersion":          "v1.34." + pool.pick("1", "2", "4"),
		},
		"conditions": d.nodeConditions(),
		"images":     d.nodeImages(),
	}
	if d.chance(30) {
		volumes := several(d.around(2, 20), func() string { return "kubernetes.io/csi/ebs.csi.aws.com^vol-0" + d.hex(16) })
		status["volumesInUse"] = volumes
		var attached list
		for _, volume := range volumes {
			attached = append(attached, fields{"name": volume, "devicePath": ""})
		}
		status["volumesAttached"] = attached
	}

	pods := fmt.Sprintf("10.%d.%d.0/24", 64+number>>8&127, number&255)
	return Object{"", name, []Write{{"kubelet", "", registered}}}.
		then("kube-controller-manager", "", fields{
			"metadata": fields{"annotations": fields{"node.alpha.kubernetes.io/ttl": "60"}},
			"spec":     fields{"podCIDR": pods, "podCIDRs": list{pods}},
		}).
		then("kubelet", "status", fields{"status": status})
}

func (d dice) nodeConditions() list {
	booted, heard := d.moment(90), d.moment(1)
	var all list
	for _, c := range [][4]string{
		{"MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"},
		{"DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"},
		{"PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"},
		{"Ready", "True", "KubeletReady", "kubelet is posting ready status"},
	} {
		changed := booted
		if c[0] == "Ready" || d.chance(5) {
			changed = booted.Add(time.Duration(d.around(30, 1e6)) * time.Second)
		}
		if d.chance(2) {
			c[1], c[2], c[3] = "Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status."
		}
		all = append(all, fields{
			"type": c[0], "status": c[1], "reason": c[2], "message": c[3],
			"lastHeartbeatTime": heard, "lastTransitionTime": changed,
		})
	}
	return all
}

// nodeImages are the daemon sets' images, which every node has, and some of 3,000 others. A kubelet
// reports the largest 50, largest first.
func (d dice) nodeImages() []fields {
	const daemonSets = 8
	images := map[int]fields{}
	for i := range daemonSets + d.around(25, 150) {
		if i >= daemonSets {
			i = daemonSets + d.popular(3000)
		}
		image := newDice("image", i)
		repository := image.repository()
		images[i] = fields{
			"names":     list{repository + "@sha256:" + image.hex(64), repository + ":v" + image.version()},
			"sizeBytes": image.around(90e6, 1e10),
		}
	}
	sorted := slices.SortedFunc(maps.Values(images), func(a, b fields) int {
		return cmp.Compare(b["sizeBytes"].(int), a["sizeBytes"].(int))
	})
	return sorted[:min(50, len(sorted))]
}
