package main

// What an operator needs on the server before it starts.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"kinformer/conformance/internal/testbed"
)

// operator names the ServiceAccount of the example's rbac.yaml, and the Lease. Both are in "default".
const operator = "flock-operator"

// additions are the Flocks' namespace, and the right to record a core Event, which
// controller-runtime does when it becomes the leader.
const additions = `
apiVersion: v1
kind: Namespace
metadata: {name: ` + namespace + `}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: flock-operator-events, namespace: default}
rules: [{apiGroups: [""], resources: [events], verbs: [create, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: flock-operator-events, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flock-operator-events}
subjects: [{kind: ServiceAccount, name: flock-operator, namespace: default}]
`

func (c cluster) install(ctx context.Context, example string) error {
	for _, name := range []string{"crd.yaml", "rbac.yaml"} {
		manifests, err := os.ReadFile(filepath.Join(example, name))
		if err != nil {
			return err
		}
		if err := c.apply(ctx, manifests); err != nil {
			return fmt.Errorf("apply %s: %w", name, err)
		}
	}
	if err := c.apply(ctx, []byte(additions)); err != nil {
		return err
	}
	if err := c.installCounters(ctx); err != nil {
		return fmt.Errorf("install the FlowSchemas: %w", err)
	}
	return testbed.WaitUntilServed(ctx, c.dynamic, flocks)
}

func (c cluster) apply(ctx context.Context, manifests []byte) error {
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifests)); ; {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err := c.dynamic.Resource(resource).Namespace(object.GetNamespace()).
			Apply(ctx, object.GetName(), &object, metav1.ApplyOptions{FieldManager: "flockserver", Force: true})
		if err != nil {
			return err
		}
	}
}

func (c cluster) writeKubeconfig(ctx context.Context, path string) error {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 3600))}}
	token, err := c.typed.CoreV1().ServiceAccounts(metav1.NamespaceDefault).CreateToken(ctx, operator, request, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	server := &api.Cluster{Server: c.config.Host, CertificateAuthority: c.config.CAFile, CertificateAuthorityData: c.config.CAData}
	return clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{operator: server},
		AuthInfos:      map[string]*api.AuthInfo{operator: {Token: token.Status.Token}},
		Contexts:       map[string]*api.Context{operator: {Cluster: operator, AuthInfo: operator, Namespace: metav1.NamespaceDefault}},
		CurrentContext: operator,
	}, path)
}
