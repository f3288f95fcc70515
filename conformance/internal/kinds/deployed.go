package kinds

// The marks that Helm, Argo CD and kubectl leave on what they create.

import (
	"encoding/json"
	"strings"
)

// deployed is body as one of those tools would create it. Two of them copy the whole object into an
// annotation, except that Secrets are spared it: their bytes must stay random.
func (d dice) deployed(apiVersion, kind, namespace, name string, body fields) Object {
	app := name[:strings.LastIndex(name, "-")]
	labels, annotations := fields{"app.kubernetes.io/name": app}, fields{}
	body["apiVersion"], body["kind"] = apiVersion, kind
	body["metadata"] = fields{"namespace": namespace, "name": name, "labels": labels, "annotations": annotations}
	if d.chance(50) {
		labels["team"] = d.word()
	}
	manager := d.pick("helm", "helm", "argocd-controller", "kubectl-client-side-apply")
	switch manager {
	case "helm":
		labels["app.kubernetes.io/instance"] = name
		labels["app.kubernetes.io/managed-by"] = "Helm"
		labels["app.kubernetes.io/version"] = d.version()
		labels["helm.sh/chart"] = app + "-" + d.version()
		annotations["meta.helm.sh/release-name"] = name
		annotations["meta.helm.sh/release-namespace"] = namespace
	case "argocd-controller":
		annotations["argocd.argoproj.io/tracking-id"] = app + ":" + apiVersion + "/" + kind + ":" + namespace + "/" + name
	}
	if manager != "helm" && kind != "Secret" {
		annotations["kubectl.kubernetes.io/last-applied-configuration"] = toJSON(body, "") + "\n"
	}
	return Object{namespace, name, []Write{{manager, "", body}}}
}

// then adds a later write.
func (o Object) then(manager, subresource string, patch fields) Object {
	o.Writes = append(o.Writes, Write{manager, subresource, patch})
	return o
}

func toJSON(value any, indent string) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		panic(err) // Everything here is made of maps, slices and scalars.
	}
	return strings.TrimSpace(text.String())
}
