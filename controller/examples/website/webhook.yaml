# Serves validator.rs in a cluster that has cert-manager. A mutator needs a MutatingWebhookConfiguration of the same form.
#
# A self-signed certificate is its own CA, so calls can fail briefly at a renewal, until both the volume and
# the caBundle have changed. Issue it from a long-lived CA to avoid that.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: website-webhook, namespace: default}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: website-webhook, namespace: default}
spec:
  secretName: website-webhook # Mount it at /certs, without a subPath.
  dnsNames: [website-webhook.default.svc]
  issuerRef: {name: website-webhook}
---
apiVersion: v1
kind: Service
metadata: {name: website-webhook, namespace: default}
spec:
  selector: {app: website-operator}
  ports: [{port: 443, targetPort: 9443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: website
  annotations: {cert-manager.io/inject-ca-from: default/website-webhook}
webhooks:
  - name: validate.website.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: website-webhook, namespace: default, path: /validate}
    rules:
      - {apiGroups: [example.com], apiVersions: [v1], resources: [websites], operations: [CREATE, UPDATE]}
