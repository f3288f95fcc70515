package kinds

// Custom resources without owners: small and regular ones like cert-manager's Certificates, and large
// and uneven ones like Argo CD's Applications.

import (
	"fmt"
	"maps"
	"time"
)

func certificate(d dice, number int) Object {
	name, hosts := d.name(number), several(d.around(2, 30), d.host)
	spec := fields{
		"secretName": name + "-tls",
		"dnsNames":   hosts,
		"issuerRef":  fields{"group": Group, "kind": d.pick("ClusterIssuer", "Issuer"), "name": d.pick("letsencrypt", "internal-ca", d.word()+"-ca")},
	}
	if d.chance(50) {
		spec["commonName"], spec["duration"], spec["renewBefore"] = hosts[0], "2160h0m0s", fmt.Sprint(24*d.between(7, 30), "h0m0s")
	}
	if d.chance(50) {
		spec["privateKey"] = []fields{{"algorithm": "RSA", "size": 2048}, {"algorithm": "ECDSA", "size": 256, "rotationPolicy": "Always"}}[d.IntN(2)]
	}
	if d.chance(40) {
		spec["usages"] = list{"digital signature", "key encipherment", "server auth", "client auth"}[:d.between(2, 4)]
	}
	if d.chance(20) {
		spec["subject"] = fields{"organizations": list{d.word()}, "organizationalUnits": list{d.phrase(" ", 1, 2)}}
	}

	const day = 24 * time.Hour
	issued := d.moment(60)
	ready := fields{
		"type": "Ready", "status": "True", "reason": "Ready", "message": "Certificate is up to date and has not expired",
		"observedGeneration": 1, "lastTransitionTime": d.moment(400),
	}
	status := fields{"conditions": list{ready}, "notBefore": issued, "notAfter": issued.Add(90 * day), "renewalTime": issued.Add(60 * day)}
	if d.chance(5) {
		ready["status"], ready["reason"], ready["message"] = "False", "Failed", "The certificate request has failed: "+d.sentence()
		status["lastFailureTime"], status["failedIssuanceAttempts"] = d.moment(2), d.around(2, 30)
	}
	return d.deployed(Group+"/v1", "Certificate", d.namespace(), name, fields{"spec": spec}).
		then("cert-manager-certificates-issuing", "status", fields{"status": fields{"revision": d.around(4, 60)}}).
		then("cert-manager-certificates-readiness", "status", fields{"status": status})
}

func application(d dice, number int) Object {
	name, namespace := d.name(number), d.namespace()
	source := fields{
		"repoURL":        "https://git.example.com/" + d.word() + "/" + d.phrase("-", 1, 2) + ".git",
		"path":           d.phrase("/", 1, 4),
		"targetRevision": d.pick("HEAD", "main", "v"+d.version()),
	}
	sourceType := d.pick("Helm", "Kustomize", "Directory")
	switch sourceType {
	case "Helm":
		source["helm"] = fields{"releaseName": name, "values": d.yaml(0, d.around(1, 8))}
	case "Kustomize":
		source["kustomize"] = fields{"images": several(d.around(1, 5), d.image)}
	}
	destination := fields{"server": "https://kubernetes.default.svc", "namespace": namespace}
	spec := fields{"project": d.word(), "source": source, "destination": destination}
	if d.chance(70) {
		spec["syncPolicy"] = fields{"automated": fields{"prune": d.chance(70), "selfHeal": d.chance(70)}, "syncOptions": list{"CreateNamespace=true"}}
	}

	var resources, results, history list
	for range d.around(5, 80) {
		kind := [][2]string{
			{"", "Service"}, {"", "ConfigMap"}, {"", "ServiceAccount"}, {"apps", "Deployment"}, {"batch", "CronJob"},
			{"networking.k8s.io", "Ingress"}, {"policy", "PodDisruptionBudget"}, {"rbac.authorization.k8s.io", "RoleBinding"},
		}[d.IntN(8)]
		resource := fields{"group": kind[0], "kind": kind[1], "version": "v1", "namespace": namespace, "name": name + "-" + d.word(), "status": "Synced"}
		result := maps.Clone(resource)
		result["hookPhase"], result["syncPhase"] = "Running", "Sync"
		result["message"] = fmt.Sprintf("%s/%s %s", kind[1], resource["name"], d.pick("unchanged", "configured", "created"))
		if d.chance(50) {
			resource["health"] = fields{"status": d.pick("Healthy", "Healthy", "Healthy", "Progressing", "Degraded")}
		}
		resources, results = append(resources, resource), append(results, result)
	}
	var revision string
	var started time.Time
	// Argo CD keeps ten deployments, and repeats the source in each.
	for id := range d.around(4, 10) {
		revision, started = d.hex(40), d.moment(200)
		history = append(history, fields{
			"id": id, "revision": revision, "source": source,
			"deployStartedAt": started, "deployedAt": started.Add(time.Duration(d.around(8, 600)) * time.Second),
		})
	}
	return d.deployed(Group+"/v1", "Application", "argocd", name, fields{"spec": spec}).
		then("argocd-application-controller", "status", fields{"status": fields{
			"health": fields{"status": d.pick("Healthy", "Healthy", "Healthy", "Degraded"), "lastTransitionTime": d.moment(30)},
			"sync": fields{
				"status": d.pick("Synced", "Synced", "Synced", "OutOfSync"), "revision": revision,
				"comparedTo": fields{"source": source, "destination": destination},
			},
			"operationState": fields{
				"phase": "Succeeded", "message": "successfully synced (all tasks run)", "startedAt": started, "finishedAt": d.moment(30),
				"operation":  fields{"initiatedBy": fields{"automated": true}, "retry": fields{"limit": 5}, "sync": fields{"revision": revision}},
				"syncResult": fields{"revision": revision, "source": source, "resources": results},
			},
			"resources": resources, "history": history, "reconciledAt": d.moment(1), "sourceType": sourceType,
			"summary": fields{"images": several(d.around(1, 8), d.image)},
		}})
}
