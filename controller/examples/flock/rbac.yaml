apiVersion: v1
kind: ServiceAccount
metadata: {name: flock-operator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: flock-operator}
rules:
  - {apiGroups: [example.com], resources: [flocks], verbs: [list, watch]}
  - {apiGroups: [example.com], resources: [flocks/status], verbs: [patch]}
  # Some clusters ask for this of whoever sets blockOwnerDeletion.
  - {apiGroups: [example.com], resources: [flocks/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flock-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flock-operator}
subjects: [{kind: ServiceAccount, name: flock-operator, namespace: default}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: flock-operator-lease, namespace: default}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: flock-operator-lease, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flock-operator-lease}
subjects: [{kind: ServiceAccount, name: flock-operator, namespace: default}]
