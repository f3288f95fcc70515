apiVersion: v1
kind: ServiceAccount
metadata: {name: website-operator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: website-operator}
rules:
  # `patch` is for the finalizer, and `get` for a condition that meets a conflict.
  - {apiGroups: [example.com], resources: [websites], verbs: [get, list, watch, patch]}
  - {apiGroups: [example.com], resources: [websites/status], verbs: [patch]}
  # Some clusters ask for this of whoever sets blockOwnerDeletion.
  - {apiGroups: [example.com], resources: [websites/finalizers], verbs: [update]}
  # They also ask for `delete` of whoever changes an object's owners, as when a Website is made again.
  - {apiGroups: [""], resources: [configmaps, services], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: website-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: website-operator}
subjects: [{kind: ServiceAccount, name: website-operator, namespace: default}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: website-operator-lease, namespace: default}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: website-operator-lease, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: website-operator-lease}
subjects: [{kind: ServiceAccount, name: website-operator, namespace: default}]
---
# The directory in which the operator lists every site.
apiVersion: v1
kind: ConfigMap
metadata: {name: websites, namespace: default}
