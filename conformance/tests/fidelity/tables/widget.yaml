# The schema of the Widgets in the tables of this folder.
type: object
properties:
  spec:
    type: object
    properties:
      text: {type: string, minLength: 1, maxLength: 3}
      word: {type: string, pattern: '^[a-z]+$'}
      note: {type: string, nullable: true}
      mode: {type: string, enum: [fast, slow]}
      maybe: {type: string, nullable: true, enum: [a]}
      size: {type: integer, minimum: 1, maximum: 9}
      share: {type: number, minimum: 0, maximum: 1, exclusiveMinimum: true, exclusiveMaximum: true}
      even: {type: integer, multipleOf: 2}
      small: {type: integer, format: int32}
      flag: {type: boolean}
      port: {x-kubernetes-int-or-string: true}
      list: {type: array, minItems: 1, maxItems: 2, items: {type: string, maxLength: 3}}
      set: {type: array, x-kubernetes-list-type: set, items: {type: string, maxLength: 3}}
      keyed:
        type: array
        x-kubernetes-list-type: map
        x-kubernetes-list-map-keys: [name]
        items:
          type: object
          required: [name]
          properties: {name: {type: string}, size: {type: integer, maximum: 9}, tag: {type: string}}
      map: {type: object, minProperties: 1, maxProperties: 2, additionalProperties: {type: string}}
      pair: {type: object, required: [a], properties: {a: {type: string}, b: {type: string}}}
      tuned:
        type: object
        required: [level]
        properties: {level: {type: integer, default: 3}, steps: {type: array, items: {type: integer, default: 1}}}
      one:
        type: object
        properties: {a: {type: string}, b: {type: string}}
        oneOf: [{required: [a]}, {required: [b]}]
      logic: {type: integer, anyOf: [{maximum: 0}, {minimum: 5}], allOf: [{maximum: 9}], not: {enum: [7]}}
      free: {type: object, x-kubernetes-preserve-unknown-fields: true}
  status:
    type: object
    default: {phase: Pending}
    properties:
      phase: {type: string, enum: [Pending, Ready]}
      count: {type: integer, minimum: 0}
      tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}
