apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: flocks.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Flock, plural: flocks}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
      additionalPrinterColumns:
        - {name: Wanted, type: integer, jsonPath: .spec.replicas}
        - {name: Current, type: integer, jsonPath: .status.replicas}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [replicas, image]
              properties:
                replicas: {type: integer, minimum: 0}
                image: {type: string}
            status:
              type: object
              properties:
                replicas: {type: integer}
