---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
  name: teardownpolicies.postlude.dev
spec:
  group: postlude.dev
  names:
    categories:
    - postlude
    kind: TeardownPolicy
    listKind: TeardownPolicyList
    plural: teardownpolicies
    shortNames:
    - tearpol
    singular: teardownpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.target.kind
      name: Kind
      type: string
    - jsonPath: .spec.target.name
      name: Target
      type: string
    - jsonPath: .status.targets
      name: Targets
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: TeardownPolicy says what happens when a workload is deleted.
          Updates and restarts run nothing.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: spec names the target and what runs around its deletion.
            properties:
              after:
                description: after runs once the pods are gone, and never beside one
                  that is known to be running.
                items:
                  description: Hook is an action that the controller runs at least
                    once, outside the subject.
                  properties:
                    http:
                      description: http sends the notice as a CloudEvent to a Service
                        in that namespace.
                      properties:
                        path:
                          description: path may carry a query. Defaults to /.
                          maxLength: 2048
                          type: string
                          x-kubernetes-validations:
                          - message: must start with /; a hook calls a Service or
                              its pod, never a URL
                            rule: self.startsWith('/')
                        pod:
                          description: pod makes the leaving pod itself the receiver.
                            It is for prepare, and not for a pod on the host's network.
                          properties:
                            port:
                              anyOf:
                              - type: integer
                              - type: string
                              description: port is a number, or the name of a port
                                of the pod.
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        service:
                          description: service selects the receiver.
                          properties:
                            name:
                              description: name of the Service.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            port:
                              anyOf:
                              - type: integer
                              - type: string
                              description: port is the number or the name of one of
                                the Service's ports.
                              x-kubernetes-int-or-string: true
                          required:
                          - name
                          - port
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of service and, in prepare, pod
                        rule: has(self.service) != has(self.pod)
                    job:
                      description: job runs a Job in the policy's namespace, or for
                        a cluster policy in its hookNamespace or the pod's.
                      properties:
                        parallelism:
                          default: 10
                          description: parallelism is how many nodes EachNode works
                            on at once. Defaults to 10.
                          format: int32
                          maximum: 100
                          minimum: 1
                          type: integer
                        placement:
                          default: AnyNode
                          description: placement is AnyNode, the default; SameNode
                            for a pod; or EachNode for a workload.
                          enum:
                          - AnyNode
                          - SameNode
                          - EachNode
                          type: string
                        podTemplate:
                          description: podTemplate is a Kubernetes pod template. It
                            may not carry the label postlude.dev/policy.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        podVolumes:
                          description: podVolumes names volumes of the pod that ended,
                            claims or host paths, that the template may mount. A host
                            path implies SameNode.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - podTemplate
                      type: object
                    name:
                      description: name identifies the hook in the record.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    needs:
                      description: |-
                        needs names earlier actions that must have Succeeded, or this hook is Missed.
                        Left out, a guarded hook needs all earlier guarded work that matches the notice. [] needs nothing.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    onFailure:
                      default: Continue
                      description: |-
                        onFailure is Continue, the default, which records the failure and goes on,
                        or Hold, which holds the subject until a person retries the hook or releases it.
                      enum:
                      - Continue
                      - Hold
                      type: string
                    retries:
                      default: 3
                      description: retries is how many further attempts follow a failed
                        one, with backoff. Defaults to 3.
                      format: int32
                      maximum: 100
                      minimum: 0
                      type: integer
                    timeout:
                      default: 5m
                      description: |-
                        timeout limits all attempts together, counted from the first one, and for
                        each node under EachNode. When it runs out, onFailure applies. Defaults to 5m.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be at least 1s
                        rule: duration(self) >= duration('1s')
                      - message: must be a duration with a unit, such as 30s, 5m or
                          1h30m
                        rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                    when:
                      description: when limits the hook to some notices. Left out,
                        it runs for every reason.
                      minProperties: 1
                      nullable: true
                      properties:
                        exceptReasons:
                          description: |-
                            exceptReasons lists the reasons not to run for. The action still runs for
                            Unknown unless that is listed, so guard anything destructive with reasons.
                          items:
                            description: Reason says what happened to a pod or workload.
                            enum:
                            - NamespaceDeletion
                            - OwnerDeletion
                            - ScaleToZero
                            - ScaleDown
                            - NodeMismatch
                            - Update
                            - Eviction
                            - IntolerableTaint
                            - Preemption
                            - NodePressure
                            - NodeShutdown
                            - NodeLost
                            - Suspension
                            - DeadlineExceeded
                            - Deletion
                            - Completion
                            - Failure
                            - ContainerRestart
                            - ContainerCrash
                            - Unknown
                            type: string
                          maxItems: 32
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        intentions:
                          description: intentions lists the intentions to run for.
                          items:
                            description: Intention says what comes next.
                            enum:
                            - RestartInPlace
                            - RestartElsewhere
                            - NoRestart
                            - Unknown
                            type: string
                          maxItems: 4
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        outcomes:
                          description: outcomes lists the outcomes to run for. It
                            is for cleanup, since only a pod that has stopped has
                            one.
                          items:
                            description: Outcome says what happened to a pod or a
                              container itself, whatever became of its actions.
                            enum:
                            - Clean
                            - Killed
                            - OutOfMemory
                            - Crashed
                            - Evicted
                            - Lost
                            - Unknown
                            type: string
                          maxItems: 7
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        reasons:
                          description: reasons lists the reasons to run for. Only
                            a deferred container can run for ContainerCrash, and only
                            by naming it here.
                          items:
                            description: Reason says what happened to a pod or workload.
                            enum:
                            - NamespaceDeletion
                            - OwnerDeletion
                            - ScaleToZero
                            - ScaleDown
                            - NodeMismatch
                            - Update
                            - Eviction
                            - IntolerableTaint
                            - Preemption
                            - NodePressure
                            - NodeShutdown
                            - NodeLost
                            - Suspension
                            - DeadlineExceeded
                            - Deletion
                            - Completion
                            - Failure
                            - ContainerRestart
                            - ContainerCrash
                            - Unknown
                            type: string
                          maxItems: 32
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of job and http
                    rule: has(self.job) != has(self.http)
                  - message: http.pod is for prepare, while the pod still runs; call
                      a Service here
                    rule: '!has(self.http) || !has(self.http.pod)'
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: job.placement SameNode and job.podVolumes are for a TerminationPolicy;
                    use EachNode and the template's own volumes
                  rule: self.all(h, !has(h.job) || (h.job.placement != 'SameNode'
                    && !has(h.job.podVolumes)))
              before:
                description: |-
                  before runs while the target's pods still run. It is missed where they go
                  first: under foreground or namespace deletion.
                items:
                  description: Hook is an action that the controller runs at least
                    once, outside the subject.
                  properties:
                    http:
                      description: http sends the notice as a CloudEvent to a Service
                        in that namespace.
                      properties:
                        path:
                          description: path may carry a query. Defaults to /.
                          maxLength: 2048
                          type: string
                          x-kubernetes-validations:
                          - message: must start with /; a hook calls a Service or
                              its pod, never a URL
                            rule: self.startsWith('/')
                        pod:
                          description: pod makes the leaving pod itself the receiver.
                            It is for prepare, and not for a pod on the host's network.
                          properties:
                            port:
                              anyOf:
                              - type: integer
                              - type: string
                              description: port is a number, or the name of a port
                                of the pod.
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        service:
                          description: service selects the receiver.
                          properties:
                            name:
                              description: name of the Service.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            port:
                              anyOf:
                              - type: integer
                              - type: string
                              description: port is the number or the name of one of
                                the Service's ports.
                              x-kubernetes-int-or-string: true
                          required:
                          - name
                          - port
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of service and, in prepare, pod
                        rule: has(self.service) != has(self.pod)
                    job:
                      description: job runs a Job in the policy's namespace, or for
                        a cluster policy in its hookNamespace or the pod's.
                      properties:
                        parallelism:
                          default: 10
                          description: parallelism is how many nodes EachNode works
                            on at once. Defaults to 10.
                          format: int32
                          maximum: 100
                          minimum: 1
                          type: integer
                        placement:
                          default: AnyNode
                          description: placement is AnyNode, the default; SameNode
                            for a pod; or EachNode for a workload.
                          enum:
                          - AnyNode
                          - SameNode
                          - EachNode
                          type: string
                        podTemplate:
                          description: podTemplate is a Kubernetes pod template. It
                            may not carry the label postlude.dev/policy.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        podVolumes:
                          description: podVolumes names volumes of the pod that ended,
                            claims or host paths, that the template may mount. A host
                            path implies SameNode.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - podTemplate
                      type: object
                    name:
                      description: name identifies the hook in the record.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    needs:
                      description: |-
                        needs names earlier actions that must have Succeeded, or this hook is Missed.
                        Left out, a guarded hook needs all earlier guarded work that matches the notice. [] needs nothing.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    onFailure:
                      default: Continue
                      description: |-
                        onFailure is Continue, the default, which records the failure and goes on,
                        or Hold, which holds the subject until a person retries the hook or releases it.
                      enum:
                      - Continue
                      - Hold
                      type: string
                    retries:
                      default: 3
                      description: retries is how many further attempts follow a failed
                        one, with backoff. Defaults to 3.
                      format: int32
                      maximum: 100
                      minimum: 0
                      type: integer
                    timeout:
                      default: 5m
                      description: |-
                        timeout limits all attempts together, counted from the first one, and for
                        each node under EachNode. When it runs out, onFailure applies. Defaults to 5m.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be at least 1s
                        rule: duration(self) >= duration('1s')
                      - message: must be a duration with a unit, such as 30s, 5m or
                          1h30m
                        rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                    when:
                      description: when limits the hook to some notices. Left out,
                        it runs for every reason.
                      minProperties: 1
                      nullable: true
                      properties:
                        exceptReasons:
                          description: |-
                            exceptReasons lists the reasons not to run for. The action still runs for
                            Unknown unless that is listed, so guard anything destructive with reasons.
                          items:
                            description: Reason says what happened to a pod or workload.
                            enum:
                            - NamespaceDeletion
                            - OwnerDeletion
                            - ScaleToZero
                            - ScaleDown
                            - NodeMismatch
                            - Update
                            - Eviction
                            - IntolerableTaint
                            - Preemption
                            - NodePressure
                            - NodeShutdown
                            - NodeLost
                            - Suspension
                            - DeadlineExceeded
                            - Deletion
                            - Completion
                            - Failure
                            - ContainerRestart
                            - ContainerCrash
                            - Unknown
                            type: string
                          maxItems: 32
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        intentions:
                          description: intentions lists the intentions to run for.
                          items:
                            description: Intention says what comes next.
                            enum:
                            - RestartInPlace
                            - RestartElsewhere
                            - NoRestart
                            - Unknown
                            type: string
                          maxItems: 4
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        outcomes:
                          description: outcomes lists the outcomes to run for. It
                            is for cleanup, since only a pod that has stopped has
                            one.
                          items:
                            description: Outcome says what happened to a pod or a
                              container itself, whatever became of its actions.
                            enum:
                            - Clean
                            - Killed
                            - OutOfMemory
                            - Crashed
                            - Evicted
                            - Lost
                            - Unknown
                            type: string
                          maxItems: 7
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        reasons:
                          description: reasons lists the reasons to run for. Only
                            a deferred container can run for ContainerCrash, and only
                            by naming it here.
                          items:
                            description: Reason says what happened to a pod or workload.
                            enum:
                            - NamespaceDeletion
                            - OwnerDeletion
                            - ScaleToZero
                            - ScaleDown
                            - NodeMismatch
                            - Update
                            - Eviction
                            - IntolerableTaint
                            - Preemption
                            - NodePressure
                            - NodeShutdown
                            - NodeLost
                            - Suspension
                            - DeadlineExceeded
                            - Deletion
                            - Completion
                            - Failure
                            - ContainerRestart
                            - ContainerCrash
                            - Unknown
                            type: string
                          maxItems: 32
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of job and http
                    rule: has(self.job) != has(self.http)
                  - message: http.pod is for prepare, while the pod still runs; call
                      a Service here
                    rule: '!has(self.http) || !has(self.http.pod)'
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: job.placement SameNode and job.podVolumes are for a TerminationPolicy;
                    use EachNode and the template's own volumes
                  rule: self.all(h, !has(h.job) || (h.job.placement != 'SameNode'
                    && !has(h.job.podVolumes)))
              keep:
                description: keep names objects that stay until the teardown has finished.
                items:
                  description: |-
                    Keep names objects in the policy's namespace that stay and work, once
                    deleted, for as long as they are needed.
                  properties:
                    apiVersion:
                      default: v1
                      description: apiVersion of the objects. Defaults to v1.
                      maxLength: 317
                      type: string
                    kind:
                      description: kind is Service, ConfigMap, ServiceAccount, or
                        one that the chart's extraKinds grants.
                      maxLength: 63
                      minLength: 1
                      type: string
                    name:
                      description: name selects one object.
                      maxLength: 253
                      minLength: 1
                      type: string
                    selector:
                      description: selector selects objects by their labels. It must
                        not be empty.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
                                type: string
                              operator:
                                description: |-
                                  operator represents a key's relationship to a set of values.
                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: |-
                                  values is an array of string values. If the operator is In or NotIn,
                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                  the values array must be empty. This array is replaced during a strategic
                                  merge patch.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: |-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    timeout:
                      default: 10m
                      description: timeout limits how long an object is kept, counted
                        from its deletion. Defaults to 10m.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration with a unit, such as 30s, 5m or
                          1h30m
                        rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                  required:
                  - kind
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of name and selector
                    rule: has(self.name) != has(self.selector)
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              podsTimeout:
                default: 5m
                description: podsTimeout limits the wait for the pods to go, counted
                  from the end of before. Defaults to 5m.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration with a unit, such as 30s, 5m or 1h30m
                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
              recordTTL:
                default: 24h
                description: recordTTL is how long a Termination is kept once it has
                  finished. Defaults to 24h.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration with a unit, such as 30s, 5m or 1h30m
                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
              target:
                description: target selects the objects that have Postlude's finalizer
                  until their teardown has run.
                properties:
                  apiVersion:
                    description: apiVersion of the objects, such as apps/v1.
                    maxLength: 317
                    minLength: 1
                    type: string
                  kind:
                    description: kind is an apps or batch workload, Service, or one
                      that the chart's extraKinds grants.
                    maxLength: 63
                    minLength: 1
                    type: string
                  name:
                    description: name selects one object.
                    maxLength: 253
                    minLength: 1
                    type: string
                  namespace:
                    description: |-
                      namespace defaults to the policy's. A policy kept in another namespace
                      still works when the target's whole namespace is deleted.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  selector:
                    description: selector selects objects by their labels. It must
                      not be empty.
                    properties:
                      matchExpressions:
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: |-
                            A label selector requirement is a selector that contains values, a key, and an operator that
                            relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
                              type: string
                            operator:
                              description: |-
                                operator represents a key's relationship to a set of values.
                                Valid operators are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: |-
                                values is an array of string values. If the operator is In or NotIn,
                                the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                the values array must be empty. This array is replaced during a strategic
                                merge patch.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: |-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                          map is equivalent to an element of matchExpressions, whose key field is "key", the
                          operator is "In", and the values array contains only "value". The requirements are ANDed.
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                required:
                - apiVersion
                - kind
                type: object
                x-kubernetes-validations:
                - message: set exactly one of name and selector
                  rule: has(self.name) != has(self.selector)
            required:
            - target
            type: object
          status:
            description: status says whether the policy is in force.
            properties:
              conditions:
                description: conditions holds Ready, which is true once every target
                  has its finalizer.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              targets:
                description: targets counts the objects that the policy selects and
                  that have Postlude's finalizer.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
