---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
  name: terminationpolicies.postlude.dev
spec:
  group: postlude.dev
  names:
    categories:
    - postlude
    kind: TerminationPolicy
    listKind: TerminationPolicyList
    plural: terminationpolicies
    shortNames:
    - termpol
    singular: terminationpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.currentPods
      name: Current
      type: integer
    - jsonPath: .status.outdatedPods
      name: Outdated
      type: integer
    - jsonPath: .status.unprotectedPods
      name: Unprotected
      type: integer
    - jsonPath: .status.unfitPods
      name: Unfit
      type: integer
    - jsonPath: .status.agent.delivery
      name: Agent
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          TerminationPolicy says how pods of its namespace end: those that name it in the
          label postlude.dev/policy, and those that its selector picks.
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
            default: {}
            description: spec says how the policy's pods end. Left empty, terminations
              are only recorded.
            properties:
              cleanup:
                description: |-
                  cleanup runs in the order written, after the whole pod has stopped. The
                  pod has Postlude's finalizer until it is over.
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
                - message: job.placement EachNode is for a TeardownPolicy; use SameNode
                    for the pod's own node
                  rule: self.all(h, !has(h.job) || h.job.placement != 'EachNode')
              containers:
                description: |-
                  containers says what runs inside each container and how it is stopped. It
                  is fixed when a pod is created.
                items:
                  description: ContainerPolicy says what runs inside a container before
                    it is signalled, and how it is stopped.
                  properties:
                    name:
                      description: |-
                        name is a container or native sidecar of the pod, or "*" for every regular
                        container that no other entry names.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be a container's name or "*"
                        rule: self.matches('^([*]|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$')
                    reserve:
                      default: 5s
                      description: |-
                        reserve is how long before the deadline steps end, which leaves the
                        application time to stop. At most half the grace period is used. Defaults to 5s.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration with a unit, such as 30s, 5m or
                          1h30m
                        rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                    steps:
                      description: steps run in order, before the container's own
                        preStop hook. None can veto the stop.
                      items:
                        description: Step is one action inside a container.
                        properties:
                          awaitExit:
                            description: awaitExit waits until another container has
                              exited.
                            properties:
                              container:
                                description: |-
                                  container is a regular container of the pod. A native sidecar cannot be
                                  waited for, since the kubelet stops it only after the others.
                                maxLength: 63
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - container
                            type: object
                          awaitQuiet:
                            description: awaitQuiet waits until clients have stopped
                              coming.
                            properties:
                              connections:
                                description: |-
                                  connections is Idle, the default, under which requests on open connections and UDP datagrams count as
                                  clients; Closed, which also waits until none is open; or Ignore, under which only new connections count.
                                enum:
                                - Idle
                                - Closed
                                - Ignore
                                type: string
                              max:
                                default: 10s
                                description: max is the most time to wait, counted
                                  from the step's start. Defaults to 10s.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration with a unit, such as
                                    30s, 5m or 1h30m
                                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                              min:
                                default: 0s
                                description: min is the least time to wait, counted
                                  from the step's start. Defaults to 0s.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration with a unit, such as
                                    30s, 5m or 1h30m
                                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                              period:
                                default: 1s
                                description: period is how long no client must have
                                  been seen. Defaults to 1s.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration with a unit, such as
                                    30s, 5m or 1h30m
                                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                              port:
                                anyOf:
                                - type: integer
                                - type: string
                                description: 'port is the port that clients use: a
                                  number, or the name of a port of the pod. Left out,
                                  it is every port that the pod serves.'
                                x-kubernetes-int-or-string: true
                            type: object
                            x-kubernetes-validations:
                            - message: min must not be longer than max, which defaults
                                to 10s
                              rule: duration(self.min) <= duration(self.max)
                            - message: period must be longer than 0s and not longer
                                than max, which defaults to 10s
                              rule: duration(self.period) > duration('0s') && duration(self.period)
                                <= duration(self.max)
                          exec:
                            description: exec runs a command with the notice in its
                              environment.
                            properties:
                              command:
                                description: command is run without a shell, and $(NAME)
                                  is not expanded in it.
                                items:
                                  maxLength: 16384
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              reasonEnv:
                                description: reasonEnv names one more environment
                                  variable that gets the reason.
                                maxLength: 128
                                type: string
                                x-kubernetes-validations:
                                - message: 'must be a variable''s name: letters, digits
                                    and ''_'', not starting with a digit'
                                  rule: self.matches('^[A-Za-z_][A-Za-z0-9_]*$')
                                - message: would replace another part of the notice;
                                    choose a name that does not start with KUBE_DELETE_
                                  rule: '!self.startsWith(''KUBE_DELETE_'') || self
                                    == ''KUBE_DELETE_REASON'''
                            required:
                            - command
                            type: object
                          http:
                            description: http sends a request to the pod itself with
                              the notice in its headers.
                            properties:
                              httpHeaders:
                                description: httpHeaders are sent beside the notice.
                                items:
                                  description: HTTPHeader is one header of a request.
                                  properties:
                                    name:
                                      description: name of the header.
                                      maxLength: 128
                                      pattern: ^[-A-Za-z0-9_]+$
                                      type: string
                                    value:
                                      description: value of the header, on one line.
                                      maxLength: 2048
                                      pattern: ^[^\x00-\x08\x0a-\x1f\x7f]*$
                                      type: string
                                  required:
                                  - name
                                  - value
                                  type: object
                                maxItems: 16
                                type: array
                                x-kubernetes-list-type: atomic
                              method:
                                default: POST
                                description: method defaults to POST.
                                enum:
                                - GET
                                - HEAD
                                - POST
                                - PUT
                                - PATCH
                                - DELETE
                                type: string
                              path:
                                description: path may carry a query. Defaults to /.
                                maxLength: 2048
                                type: string
                              port:
                                anyOf:
                                - type: integer
                                - type: string
                                description: port is a number, or the name of a port
                                  of the pod.
                                x-kubernetes-int-or-string: true
                              reasonHeader:
                                description: reasonHeader names one more header that
                                  gets the reason.
                                maxLength: 128
                                type: string
                                x-kubernetes-validations:
                                - message: must be a header's name, such as X-Why
                                  rule: self.matches('^[-A-Za-z0-9_]+$')
                              scheme:
                                default: HTTP
                                description: scheme is HTTP, the default, or HTTPS.
                                  As in a probe, the certificate is not verified.
                                enum:
                                - HTTP
                                - HTTPS
                                type: string
                            required:
                            - port
                            type: object
                          name:
                            description: name identifies the step in the record.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                          needs:
                            description: |-
                              needs names earlier actions that must have Succeeded, or this step is Missed. It is for exec and http.
                              Left out, a guarded step needs the earlier guarded work of its container that matches the notice. [] needs nothing.
                            items:
                              maxLength: 63
                              type: string
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          onFailure:
                            default: Continue
                            description: |-
                              onFailure is Continue, the default, or SkipRemaining. The container's own
                              preStop hook runs and the container is stopped either way.
                            enum:
                            - Continue
                            - SkipRemaining
                            type: string
                          retries:
                            description: retries is how many further attempts follow
                              a failed one, within the timeout. It is for exec and
                              http. Defaults to 0.
                            format: int32
                            maximum: 100
                            minimum: 0
                            type: integer
                          signal:
                            description: signal sends a signal and goes on. It goes
                              to stop.target, or else to the main process.
                            maxLength: 16
                            type: string
                            x-kubernetes-validations:
                            - message: is not a signal; write a name such as SIGQUIT
                                or QUIT
                              rule: self.matches('^(?i)(SIG)?(HUP|INT|QUIT|ILL|TRAP|ABRT|BUS|FPE|KILL|USR1|SEGV|USR2|PIPE|ALRM|TERM|STKFLT|CHLD|CONT|STOP|TSTP|TTIN|TTOU|URG|XCPU|XFSZ|VTALRM|PROF|WINCH|IO|PWR|SYS|RTMIN([+]([1-9]|1[0-5]))?|RTMAX(-([1-9]|1[0-4]))?)$')
                          sleep:
                            description: sleep waits for a fixed time. It needs nothing
                              from the image.
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration with a unit, such as 30s,
                                5m or 1h30m
                              rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                          timeout:
                            description: |-
                              timeout limits all attempts of the step, counted from its start. When it runs out, the step
                              is killed and onFailure applies. Left out, it is the time that steps have left.
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                            - message: must be longer than 0s; leave it out for the
                                time that steps have left
                              rule: duration(self) > duration('0s')
                            - message: must be a duration with a unit, such as 30s,
                                5m or 1h30m
                              rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                          when:
                            description: |-
                              when limits the step to some notices. Left out, it runs for every reason,
                              except that awaitQuiet and awaitExit are skipped on ContainerRestart.
                            minProperties: 1
                            nullable: true
                            properties:
                              exceptReasons:
                                description: |-
                                  exceptReasons lists the reasons not to run for. The action still runs for
                                  Unknown unless that is listed, so guard anything destructive with reasons.
                                items:
                                  description: Reason says what happened to a pod
                                    or workload.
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
                                description: intentions lists the intentions to run
                                  for.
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
                                description: outcomes lists the outcomes to run for.
                                  It is for cleanup, since only a pod that has stopped
                                  has one.
                                items:
                                  description: Outcome says what happened to a pod
                                    or a container itself, whatever became of its
                                    actions.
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
                                description: reasons lists the reasons to run for.
                                  Only a deferred container can run for ContainerCrash,
                                  and only by naming it here.
                                items:
                                  description: Reason says what happened to a pod
                                    or workload.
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
                        - message: set exactly one of exec, http, sleep, signal, awaitQuiet
                            and awaitExit; use several steps for several actions
                          rule: '[has(self.exec), has(self.http), has(self.sleep),
                            has(self.signal), has(self.awaitQuiet), has(self.awaitExit)].exists_one(set,
                            set)'
                        - message: needs and retries are for exec and http steps;
                            remove them from a wait or a signal
                          rule: has(self.exec) || has(self.http) || !(has(self.needs)
                            || has(self.retries))
                      maxItems: 16
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                    stop:
                      description: |-
                        stop asks the container once to stop and waits for its exit. No other signal
                        comes before the deadline. Left out, the kubelet signals as usual.
                      properties:
                        entrypoint:
                          description: |-
                            entrypoint is what Supervisor runs, followed by the pod's args, where the pod
                            gives no command. With neither, Hook is used and the pod gets a warning.
                            The image's CMD is not added, so write it here unless the pod has args.
                          items:
                            maxLength: 16384
                            type: string
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: atomic
                        escalate:
                          description: escalate lists further signals for a container
                            that has not exited.
                          items:
                            description: Escalation is a further signal.
                            properties:
                              after:
                                description: after is counted from the first request
                                  to stop.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration with a unit, such as
                                    30s, 5m or 1h30m
                                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                              signal:
                                description: signal goes to the same target.
                                maxLength: 16
                                type: string
                                x-kubernetes-validations:
                                - message: is not a signal; write a name such as SIGQUIT
                                    or QUIT
                                  rule: self.matches('^(?i)(SIG)?(HUP|INT|QUIT|ILL|TRAP|ABRT|BUS|FPE|KILL|USR1|SEGV|USR2|PIPE|ALRM|TERM|STKFLT|CHLD|CONT|STOP|TSTP|TTIN|TTOU|URG|XCPU|XFSZ|VTALRM|PROF|WINCH|IO|PWR|SYS|RTMIN([+]([1-9]|1[0-5]))?|RTMAX(-([1-9]|1[0-4]))?)$')
                            required:
                            - after
                            - signal
                            type: object
                          maxItems: 8
                          type: array
                          x-kubernetes-list-type: atomic
                        exec:
                          description: exec is a command that asks the application
                            to stop, in place of a signal.
                          properties:
                            command:
                              description: command is run without a shell, and $(NAME)
                                is not expanded in it.
                              items:
                                maxLength: 16384
                                type: string
                              maxItems: 64
                              minItems: 1
                              type: array
                              x-kubernetes-list-type: atomic
                            reasonEnv:
                              description: reasonEnv names one more environment variable
                                that gets the reason.
                              maxLength: 128
                              type: string
                              x-kubernetes-validations:
                              - message: 'must be a variable''s name: letters, digits
                                  and ''_'', not starting with a digit'
                                rule: self.matches('^[A-Za-z_][A-Za-z0-9_]*$')
                              - message: would replace another part of the notice;
                                  choose a name that does not start with KUBE_DELETE_
                                rule: '!self.startsWith(''KUBE_DELETE_'') || self
                                  == ''KUBE_DELETE_REASON'''
                          required:
                          - command
                          type: object
                        match:
                          description: match is a regular expression that selects
                            processes by their command line, for Matching.
                          maxLength: 512
                          minLength: 1
                          type: string
                        mode:
                          default: Hook
                          description: mode is Hook, the default, or Supervisor for
                            a process 1 that never acts on its signal.
                          enum:
                          - Hook
                          - Supervisor
                          type: string
                        signal:
                          description: |-
                            signal is the request to stop. Left out, it is the container's lifecycle.stopSignal. Without
                            that it is SIGTERM, or under Supervisor the signal that the runtime sends, which is the image's STOPSIGNAL.
                          maxLength: 16
                          type: string
                          x-kubernetes-validations:
                          - message: is not a signal; write a name such as SIGQUIT
                              or QUIT
                            rule: self.matches('^(?i)(SIG)?(HUP|INT|QUIT|ILL|TRAP|ABRT|BUS|FPE|KILL|USR1|SEGV|USR2|PIPE|ALRM|TERM|STKFLT|CHLD|CONT|STOP|TSTP|TTIN|TTOU|URG|XCPU|XFSZ|VTALRM|PROF|WINCH|IO|PWR|SYS|RTMIN([+]([1-9]|1[0-5]))?|RTMAX(-([1-9]|1[0-4]))?)$')
                        target:
                          default: Main
                          description: |-
                            target is Main, the default; Program, which is the main process or, if that is
                            a shell or an init, what it runs; Children, of the main process; All; or Matching.
                          enum:
                          - Main
                          - Program
                          - Children
                          - All
                          - Matching
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set signal or exec, not both; use escalate for a
                          signal after the command
                        rule: '!(has(self.signal) && has(self.exec))'
                      - message: 'match and target: Matching go together; set both
                          or neither'
                        rule: has(self.match) == (self.target == 'Matching')
                      - message: 'entrypoint is used only with mode: Supervisor; set
                          that or remove entrypoint'
                        rule: '!has(self.entrypoint) || size(self.entrypoint) == 0
                          || self.mode == ''Supervisor'''
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a container cannot wait for its own exit; name another
                      one in awaitExit.container
                    rule: '!has(self.steps) || self.steps.all(s, !has(s.awaitExit)
                      || s.awaitExit.container != self.name)'
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              deferContainers:
                description: |-
                  deferContainers run in the order written, after every other container has
                  exited and within the grace period. They are fixed when a pod is created.
                items:
                  description: |-
                    DeferContainer is a container that runs at the end of a pod's life, with its
                    own image and the pod's volumes and network. Its failure never fails the pod.
                  properties:
                    container:
                      description: |-
                        container is a Kubernetes container with an image and a command, and
                        without a name, probes, lifecycle or restartPolicy.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      description: name identifies it in the record, and is the container's
                        name in the pod.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    needs:
                      description: |-
                        needs names earlier actions that must have Succeeded, or this container is Missed.
                        Left out, a guarded one needs all earlier guarded work that matches the notice. [] needs nothing.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    timeout:
                      default: 10s
                      description: |-
                        timeout limits the command, counted from its start. Steps end early enough
                        to leave it this much of the grace period. Defaults to 10s.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be longer than 0s
                        rule: duration(self) > duration('0s')
                      - message: must be a duration with a unit, such as 30s, 5m or
                          1h30m
                        rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                    when:
                      description: when limits it to some notices. Left out, it runs
                        for every reason.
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
                  - container
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              hookNamespace:
                description: |-
                  hookNamespace is for a ClusterTerminationPolicy. Jobs run and Services are found there, and
                  records do not show their output. Left out, it is the pod's namespace.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              keep:
                description: keep names objects that outlive the policy's pods. It
                  is not for a ClusterTerminationPolicy.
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
              minGracePeriod:
                description: minGracePeriod raises a shorter terminationGracePeriodSeconds
                  when a pod is created. It never lowers one.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration with a unit, such as 30s, 5m or 1h30m
                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
              namespaceSelector:
                description: |-
                  namespaceSelector is for a ClusterTerminationPolicy, which requires it. {} is every namespace
                  but Postlude's own and kube-system. To include kube-system, name it by kubernetes.io/metadata.name.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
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
              prepare:
                description: |-
                  prepare runs in the order written, before the grace period begins. Postlude refuses the pod's
                  eviction, and its delete by a StatefulSet, a DaemonSet or a Deployment, until it is over.
                items:
                  description: PrepareHook is a hook that runs while Postlude refuses
                    the removal of its pod.
                  properties:
                    awaitNodePods:
                      description: awaitNodePods waits until other pods have left
                        the pod's node.
                      properties:
                        selector:
                          description: selector selects the pods to wait for. {} selects
                            all.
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
                      - selector
                      type: object
                    awaitReplacement:
                      description: awaitReplacement has a Deployment start the pod's
                        successor, and waits until that is available.
                      type: object
                    http:
                      description: http sends the notice as a CloudEvent to the pod
                        itself, or to a Service. Any 202 means "not yet".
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
                      description: job runs a Job in the policy's namespace.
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
                        needs names earlier hooks that must have Succeeded, or this hook is Missed. It is for job and http.
                        Left out, a guarded hook needs all earlier guarded work that matches the notice. [] needs nothing.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    onFailure:
                      description: |-
                        onFailure is Hold, the default for job and http, which keeps the pod until a person
                        retries the hook or releases the pod, or Continue, the default for a wait, which goes on.
                      enum:
                      - Continue
                      - Hold
                      type: string
                    retries:
                      description: retries is how many further attempts follow a failed
                        one, with backoff. It is for job and http. Defaults to 3.
                      format: int32
                      maximum: 100
                      minimum: 0
                      type: integer
                    timeout:
                      default: 5m
                      description: |-
                        timeout limits all attempts together, counted from the first one. The
                        grace period has not begun, and does not bound it. Defaults to 5m.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be at least 1s
                        rule: duration(self) >= duration('1s')
                      - message: must be a duration with a unit, such as 30s, 5m or
                          1h30m
                        rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
                    undo:
                      description: undo reverses the hook if the removal is called
                        off after it has begun. Left out, such a removal is finished
                        instead.
                      properties:
                        http:
                          description: http sends the notice as a CloudEvent to the
                            pod itself, or to a Service.
                          properties:
                            path:
                              description: path may carry a query. Defaults to /.
                              maxLength: 2048
                              type: string
                              x-kubernetes-validations:
                              - message: must start with /; a hook calls a Service
                                  or its pod, never a URL
                                rule: self.startsWith('/')
                            pod:
                              description: pod makes the leaving pod itself the receiver.
                                It is for prepare, and not for a pod on the host's
                                network.
                              properties:
                                port:
                                  anyOf:
                                  - type: integer
                                  - type: string
                                  description: port is a number, or the name of a
                                    port of the pod.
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
                                  description: port is the number or the name of one
                                    of the Service's ports.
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
                          description: job runs a Job in the policy's namespace.
                          properties:
                            parallelism:
                              default: 10
                              description: parallelism is how many nodes EachNode
                                works on at once. Defaults to 10.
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
                              description: podTemplate is a Kubernetes pod template.
                                It may not carry the label postlude.dev/policy.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            podVolumes:
                              description: podVolumes names volumes of the pod that
                                ended, claims or host paths, that the template may
                                mount. A host path implies SameNode.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 16
                              type: array
                              x-kubernetes-list-type: set
                          required:
                          - podTemplate
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of job and http
                        rule: has(self.job) != has(self.http)
                    when:
                      description: |-
                        when limits the hook to some notices. Left out, it runs for every removal that can be delayed:
                        ScaleDown, ScaleToZero, NodeMismatch, Update and Eviction.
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
                  - message: set exactly one of job, http, awaitReplacement and awaitNodePods;
                      use several hooks for several actions
                    rule: '[has(self.job), has(self.http), has(self.awaitReplacement),
                      has(self.awaitNodePods)].exists_one(set, set)'
                  - message: needs, retries and undo are for job and http hooks; remove
                      them from a wait
                    rule: has(self.job) || has(self.http) || !(has(self.needs) ||
                      has(self.retries) || has(self.undo))
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              record:
                description: record is All, the default, or Problems, which keeps
                  only the records that have failed or have a bad outcome.
                enum:
                - All
                - Problems
                type: string
              recordTTL:
                default: 24h
                description: recordTTL is how long a Termination is kept once it has
                  finished. Defaults to 24h.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration with a unit, such as 30s, 5m or 1h30m
                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,2}|[0-9]{1,5}h[0-9]{1,2}m[0-9]{1,2}s)$')
              selector:
                description: |-
                  selector picks pods by their labels, besides those that name the policy. {} picks all.
                  Left out, a TerminationPolicy picks none and a ClusterTerminationPolicy picks all.
                nullable: true
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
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
            type: object
            x-kubernetes-validations:
            - fieldPath: .namespaceSelector
              message: is for a ClusterTerminationPolicy; this kind selects only in
                its own namespace
              reason: FieldValueForbidden
              rule: '!has(self.namespaceSelector)'
            - fieldPath: .hookNamespace
              message: is for a ClusterTerminationPolicy; the hooks of this kind run
                in its own namespace
              reason: FieldValueForbidden
              rule: '!has(self.hookNamespace)'
          status:
            description: status says whether the policy is in force, and for which
              pods.
            properties:
              agent:
                description: agent says how new pods get the agent. It is absent if
                  the policy puts nothing inside them.
                properties:
                  delivery:
                    description: delivery is ImageVolume or InitContainer.
                    enum:
                    - ImageVolume
                    - InitContainer
                    type: string
                  message:
                    description: message says why.
                    type: string
                required:
                - delivery
                type: object
              conditions:
                description: |-
                  conditions holds Ready, which is true once the policy is in force, and Fits, which
                  is false while a pod lacks a container that the policy names, or could not be given one.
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
              currentPods:
                description: currentPods have this version of containers, deferContainers
                  and minGracePeriod.
                format: int32
                type: integer
              outdatedPods:
                description: outdatedPods have an earlier version inside them. Restart
                  them to update it.
                format: int32
                type: integer
              overriddenBy:
                description: overriddenBy lists the policies that have won pods which
                  this one selects, those with the most first.
                items:
                  description: Override is a policy that takes precedence for some
                    pods.
                  properties:
                    kind:
                      description: kind is TerminationPolicy or ClusterTerminationPolicy.
                      type: string
                    name:
                      description: name of the policy.
                      type: string
                    namespace:
                      description: namespace of a TerminationPolicy.
                      type: string
                    pods:
                      description: pods is how many it has won.
                      format: int32
                      type: integer
                  required:
                  - kind
                  - name
                  - pods
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
              unfitPods:
                description: unfitPods can take nothing of what the policy would put
                  inside them. The condition Fits says why.
                format: int32
                type: integer
              unprotectedPods:
                description: |-
                  unprotectedPods were created while the policy or Postlude was absent, and
                  lack what the policy would have put inside them. Restart them to protect them.
                format: int32
                type: integer
            type: object
        type: object
        x-kubernetes-validations:
        - message: metadata.name must have at most 63 characters, because pods name
            it in a label
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
