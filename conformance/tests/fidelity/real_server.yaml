# What an operator would ship. Its Service exists on no test's server.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
    - name: v1
      served: true
      storage: true
      schema: &schema
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
    - {name: v2, served: true, storage: false, schema: *schema}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        service: {name: widgets, namespace: default, path: /convert}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: widgets}
webhooks:
  - name: mutate.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: widgets, namespace: default, path: /mutate}
    rules:
      - {apiGroups: [example.com], apiVersions: [v1], resources: [widgets], operations: [CREATE]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: widgets}
webhooks:
  - name: validate.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: widgets, namespace: default, path: /validate}
    rules:
      - {apiGroups: [example.com], apiVersions: [v1], resources: [widgets], operations: [CREATE]}
