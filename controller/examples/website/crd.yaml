# Printed by `cargo run -p kinformer-controller --example website -- --crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: websites.example.com}
spec:
  group: example.com
  names: {kind: Website, plural: websites, singular: website}
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for Spec via `CustomResource`
        properties:
          spec:
            properties:
              html: {type: string}
              replicas: {description: Leave it out for a site that an autoscaler manages., format: uint16,
                maximum: 65535.0, minimum: 0.0, nullable: true, type: integer}
              secret: {description: A Secret with the server's environment. Changing it restarts the pods.,
                type: string}
            required: [html, secret]
            type: object
          status:
            nullable: true
            properties:
              conditions:
                items: {additionalProperties: true, type: object}
                nullable: true
                type: array
            type: object
        required: [spec]
        title: Website
        type: object
    served: true
    storage: true
    subresources:
      status: {}
