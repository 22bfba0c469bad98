# The kinds that the end-to-end tests target and keep, beyond the default ones.
extraKinds:
- {group: postlude.test, kind: Widget, resource: widgets}
- {group: postlude.test, kind: Gadget, resource: gadgets}
- {group: postlude.test, kind: Gizmo, resource: gizmos}
- {group: postlude.test, kind: Sprocket, resource: sprockets}
- {group: rbac.authorization.k8s.io, kind: Role, resource: roles}
- {group: rbac.authorization.k8s.io, kind: RoleBinding, resource: rolebindings}
