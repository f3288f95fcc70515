package kinds

// Deployments and endpoint slices. No two belong to the same application.

import (
	"fmt"
	"maps"
	"slices"
)

func deployment(d dice, number int) Object {
	name, replicas := d.name(number), d.around(2, 200)
	selector := fields{"app.kubernetes.io/instance": name}
	labels := fields{"app.kubernetes.io/component": d.word(), "version": d.version()}
	maps.Copy(labels, selector)
	annotations := fields{}
	if d.chance(50) {
		annotations["checksum/config"] = d.hex(64)
	}
	if d.chance(40) {
		annotations["prometheus.io/scrape"], annotations["prometheus.io/port"] = "true", fmt.Sprint(d.between(8000, 9999))
	}
	template := fields{"metadata": fields{"labels": labels, "annotations": annotations}, "spec": d.podSpec(name, selector)}
	spec := fields{"replicas": replicas, "selector": fields{"matchLabels": selector}, "template": template}
	if d.chance(30) {
		spec["strategy"] = fields{"rollingUpdate": fields{"maxSurge": d.between(1, 3), "maxUnavailable": 0}}
	}

	ready, available := replicas, [3]string{"True", "MinimumReplicasAvailable", "Deployment has minimum availability."}
	if d.chance(8) {
		ready, available = d.IntN(replicas), [3]string{"False", "MinimumReplicasUnavailable", "Deployment does not have minimum availability."}
	}
	changed := d.moment(30)
	return d.deployed("apps/v1", "Deployment", d.namespace(), name, fields{"spec": spec}).
		then("kube-controller-manager", "status", fields{
			"metadata": fields{"annotations": fields{"deployment.kubernetes.io/revision": fmt.Sprint(d.around(12, 900))}},
			"status": fields{
				"observedGeneration": 1, "replicas": replicas, "updatedReplicas": replicas,
				"readyReplicas": ready, "availableReplicas": ready, "unavailableReplicas": replicas - ready,
				"conditions": list{
					fields{
						"type": "Available", "status": available[0], "reason": available[1], "message": available[2],
						"lastUpdateTime": changed, "lastTransitionTime": changed,
					},
					fields{
						"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable",
						"message":        fmt.Sprintf("ReplicaSet %q has successfully progressed.", name+"-"+d.suffix(10)),
						"lastUpdateTime": d.moment(30), "lastTransitionTime": d.moment(400),
					},
				},
			},
		})
}

func (d dice) podSpec(name string, selector fields) fields {
	var volumes, mounts, containers list
	for i := range d.around(2, 10) - 1 {
		volume := fields{"name": fmt.Sprint(d.word(), i)}
		switch d.IntN(3) {
		case 0:
			volume["configMap"] = fields{"name": d.phrase("-", 2, 3)}
		case 1:
			volume["secret"] = fields{"secretName": d.phrase("-", 2, 3)}
		default:
			volume["emptyDir"] = fields{}
		}
		volumes = append(volumes, volume)
		mounts = append(mounts, fields{"name": volume["name"], "mountPath": fmt.Sprint("/etc/", d.phrase("/", 1, 2), i), "readOnly": d.chance(60)})
	}
	containers = append(containers, d.container("main", 8, mounts))
	// Sidecars come from a few that the whole cluster uses.
	for sidecar := range 4 {
		if d.chance(12) {
			containers = append(containers, newDice("sidecar", sidecar).container(fmt.Sprint("sidecar-", sidecar), 4, nil))
		}
	}
	spec := fields{"containers": containers, "volumes": volumes, "serviceAccountName": name}
	if d.chance(20) {
		spec["initContainers"] = list{fields{"name": "migrate", "image": d.image(), "command": list{"/bin/" + d.word(), d.word()}}}
	}
	if d.chance(50) {
		spec["securityContext"] = fields{"runAsNonRoot": true, "runAsUser": d.between(1000, 65534), "fsGroup": 1000}
	}
	if d.chance(30) {
		pool := d.word()
		spec["nodeSelector"] = fields{"nodes.example.com/pool": pool}
		spec["tolerations"] = list{fields{"key": "dedicated", "value": pool, "effect": "NoSchedule"}}
	}
	if d.chance(30) {
		spec["affinity"] = fields{"podAntiAffinity": fields{"preferredDuringSchedulingIgnoredDuringExecution": list{fields{
			"weight":          100,
			"podAffinityTerm": fields{"topologyKey": "kubernetes.io/hostname", "labelSelector": fields{"matchLabels": selector}},
		}}}}
	}
	return spec
}

func (d dice) container(name string, variables int, mounts list) fields {
	var environment list
	for _, key := range slices.Compact(slices.Sorted(slices.Values(several(d.around(variables, 80), d.variable)))) {
		variable := fields{"name": key}
		switch d.IntN(8) {
		case 0:
			variable["valueFrom"] = fields{"secretKeyRef": fields{"name": d.phrase("-", 2, 3), "key": d.word()}}
		case 1:
			variable["valueFrom"] = fields{"fieldRef": fields{"fieldPath": d.pick("metadata.name", "status.podIP", "spec.nodeName")}}
		default:
			variable["value"] = d.value()
		}
		environment = append(environment, variable)
	}
	port, memory := d.between(3000, 9999), d.around(4, 256)*64
	container := fields{
		"name": name, "image": d.image(), "env": environment, "volumeMounts": mounts,
		"args":  several(d.around(1, 15)-1, func() string { return "--" + d.phrase("-", 1, 3) + "=" + d.value() }),
		"ports": list{fields{"name": d.pick("http", "grpc", "prom") + "-" + name, "containerPort": port}},
		"resources": fields{
			"requests": fields{"cpu": fmt.Sprint(d.around(20, 800)*10, "m"), "memory": fmt.Sprint(memory, "Mi")},
			"limits":   fields{"memory": fmt.Sprint(memory*d.between(1, 2), "Mi")},
		},
	}
	for _, probe := range []string{"livenessProbe", "readinessProbe"} {
		if d.chance(65) {
			container[probe] = fields{
				"httpGet":             fields{"path": d.pick("/healthz", "/ready", "/actuator/health", "/"+d.word()), "port": port},
				"initialDelaySeconds": d.IntN(60), "periodSeconds": d.between(1, 6) * 5,
			}
		}
	}
	if d.chance(40) {
		container["securityContext"] = fields{"allowPrivilegeEscalation": false, "capabilities": fields{"drop": list{"ALL"}}}
	}
	return container
}

// endpointSlice is the only slice of its Service, as most are. The Service is not created: nothing
// reads it, and no garbage collector runs.
func endpointSlice(d dice, number int) Object {
	service, namespace, replicaSet := d.name(number), d.namespace(), d.suffix(10)
	name := service + "-" + d.suffix(5)
	endpoints := several(d.around(3, 100), func() fields {
		ready, node := d.chance(95), d.IntN(2000)
		return fields{
			"addresses":  list{d.ip()},
			"conditions": fields{"ready": ready, "serving": ready, "terminating": !ready && d.chance(50)},
			"nodeName":   nodeName(node),
			"zone":       newDice("zone", node).zone(),
			"targetRef":  fields{"kind": "Pod", "namespace": namespace, "name": service + "-" + replicaSet + "-" + d.suffix(5), "uid": d.uid()},
		}
	})
	var ports list
	for _, port := range []string{"http", "metrics", "grpc"}[:d.around(1, 3)] {
		ports = append(ports, fields{"name": port, "port": d.between(3000, 9999), "protocol": "TCP"})
	}
	// A slice has its Service's labels.
	labels := d.deployed("v1", "Service", namespace, service, fields{}).Writes[0].Body["metadata"].(fields)["labels"].(fields)
	labels["kubernetes.io/service-name"] = service
	labels["endpointslice.kubernetes.io/managed-by"] = "endpointslice-controller.k8s.io"
	return Object{namespace, name, []Write{{"kube-controller-manager", "", fields{
		"metadata": fields{
			"name": name, "generateName": service + "-", "labels": labels,
			"annotations": fields{"endpoints.kubernetes.io/last-change-trigger-time": d.moment(30)},
			"ownerReferences": list{fields{
				"apiVersion": "v1", "kind": "Service", "name": service, "uid": d.uid(),
				"controller": true, "blockOwnerDeletion": true,
			}},
		},
		"addressType": "IPv4", "endpoints": endpoints, "ports": ports,
	}}}}
}
