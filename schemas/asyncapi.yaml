asyncapi: "3.0.0"
channels:
  audit:
    address: >-
      wakeline.audit.{cluster}.{group}.{resource}.{namespace}.{name}.{subresource}.{verb}
    messages:
      create:
        name: io.wakeline.audit.create
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/AuditData"
              type:
                const: io.wakeline.audit.create
      delete:
        name: io.wakeline.audit.delete
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/AuditData"
              type:
                const: io.wakeline.audit.delete
      deletecollection:
        name: io.wakeline.audit.deletecollection
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/AuditData"
              type:
                const: io.wakeline.audit.deletecollection
      patch:
        name: io.wakeline.audit.patch
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/AuditData"
              type:
                const: io.wakeline.audit.patch
      update:
        name: io.wakeline.audit.update
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/AuditData"
              type:
                const: io.wakeline.audit.update
    parameters:
      cluster: {}
      group: {}
      name: {}
      namespace: {}
      resource: {}
      subresource: {}
      verb: {}
    summary: Who wrote
  custom:
    address: wakeline.custom.{cluster}.{function}.{topic}
    messages:
      emitted:
        payload:
          $ref: "#/components/schemas/Envelope"
    parameters:
      cluster: {}
      function: {}
      topic: {}
    summary: What functions emit
  fn:
    address: wakeline.fn.{cluster}.{function}.{group}.{kind}.{namespace}.{name}.{outcome}
    messages:
      applied:
        name: io.wakeline.fn.applied
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/OutcomeData"
              type:
                const: io.wakeline.fn.applied
      failed:
        name: io.wakeline.fn.failed
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/OutcomeData"
              type:
                const: io.wakeline.fn.failed
      planned:
        name: io.wakeline.fn.planned
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/OutcomeData"
              type:
                const: io.wakeline.fn.planned
      refused:
        name: io.wakeline.fn.refused
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/OutcomeData"
              type:
                const: io.wakeline.fn.refused
      resolved:
        name: io.wakeline.fn.resolved
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/OutcomeData"
              type:
                const: io.wakeline.fn.resolved
      started:
        name: io.wakeline.fn.started
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/OutcomeData"
              type:
                const: io.wakeline.fn.started
    parameters:
      cluster: {}
      function: {}
      group: {}
      kind: {}
      name: {}
      namespace: {}
      outcome: {}
    summary: What functions do
  k8s:
    address: wakeline.k8s.{cluster}.{group}.{kind}.{namespace}.{name}.{action}
    messages:
      created:
        name: io.wakeline.k8s.created
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/ChangeData"
              type:
                const: io.wakeline.k8s.created
      deleted:
        name: io.wakeline.k8s.deleted
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/ChangeData"
              type:
                const: io.wakeline.k8s.deleted
      entered:
        name: io.wakeline.k8s.entered
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/ChangeData"
              type:
                const: io.wakeline.k8s.entered
      left:
        name: io.wakeline.k8s.left
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/ChangeData"
              type:
                const: io.wakeline.k8s.left
      listed:
        name: io.wakeline.k8s.listed
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/ChangeData"
              type:
                const: io.wakeline.k8s.listed
      status-updated:
        name: io.wakeline.k8s.status-updated
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/ChangeData"
              type:
                const: io.wakeline.k8s.status-updated
      updated:
        name: io.wakeline.k8s.updated
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/ChangeData"
              type:
                const: io.wakeline.k8s.updated
    parameters:
      action: {}
      cluster: {}
      group: {}
      kind: {}
      name: {}
      namespace: {}
    summary: Changes of Kubernetes objects
  openstack:
    address: wakeline.openstack.{cloud}.{service}.{resource}.{project}.{id}.{action}
    messages:
      created:
        name: io.wakeline.openstack.created
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/CloudData"
              type:
                const: io.wakeline.openstack.created
      deleted:
        name: io.wakeline.openstack.deleted
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/CloudData"
              type:
                const: io.wakeline.openstack.deleted
      failed:
        name: io.wakeline.openstack.failed
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/CloudData"
              type:
                const: io.wakeline.openstack.failed
      listed:
        name: io.wakeline.openstack.listed
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/CloudData"
              type:
                const: io.wakeline.openstack.listed
      noted:
        name: io.wakeline.openstack.noted
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/CloudData"
              type:
                const: io.wakeline.openstack.noted
      updated:
        name: io.wakeline.openstack.updated
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/CloudData"
              type:
                const: io.wakeline.openstack.updated
    parameters:
      action: {}
      cloud: {}
      id: {}
      project: {}
      resource: {}
      service: {}
    summary: Changes in a cloud
  plugin:
    address: wakeline.plugin.{cluster}.{node}.{type}.{name}.{action}
    messages:
      appeared:
        name: io.wakeline.plugin.appeared
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/PluginData"
              type:
                const: io.wakeline.plugin.appeared
      listed:
        name: io.wakeline.plugin.listed
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/PluginData"
              type:
                const: io.wakeline.plugin.listed
      unresponsive:
        name: io.wakeline.plugin.unresponsive
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/PluginData"
              type:
                const: io.wakeline.plugin.unresponsive
      vanished:
        name: io.wakeline.plugin.vanished
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/PluginData"
              type:
                const: io.wakeline.plugin.vanished
    parameters:
      action: {}
      cluster: {}
      name: {}
      node: {}
      type: {}
    summary: The kubelet's plugin sockets
  sys:
    address: wakeline.sys.{origin}.{component}.{topic}.{what}
    messages:
      due:
        name: io.wakeline.sys.due
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/Due"
              type:
                const: io.wakeline.sys.due
      gap:
        name: io.wakeline.sys.gap
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/Span"
              type:
                const: io.wakeline.sys.gap
      padding:
        name: io.wakeline.sys.padding
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/Padding"
              type:
                const: io.wakeline.sys.padding
      resumed:
        name: io.wakeline.sys.resumed
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/Span"
              type:
                const: io.wakeline.sys.resumed
      resync:
        name: io.wakeline.sys.resync
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/Resync"
              type:
                const: io.wakeline.sys.resync
      retry:
        name: io.wakeline.sys.retry
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/Retry"
              type:
                const: io.wakeline.sys.retry
      synced:
        name: io.wakeline.sys.synced
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/Synced"
              type:
                const: io.wakeline.sys.synced
      unwatched:
        name: io.wakeline.sys.unwatched
        payload:
          allOf:
          - $ref: "#/components/schemas/Envelope"
          - properties:
              data:
                $ref: "#/components/schemas/Span"
              type:
                const: io.wakeline.sys.unwatched
    parameters:
      component: {}
      origin: {}
      topic: {}
      what: {}
    summary: What the log says about itself
components:
  schemas:
    Action:
      description: One write.
      oneOf:
      - description: >-
          A JSON merge patch (RFC 7386), sent with the resourceVersion that the decision
          saw.
        properties:
          patch: true
          subresource:
            type:
            - string
            - "null"
          verb:
            const: patch
            type: string
        required:
        - verb
        - patch
        type: object
      - properties:
          object:
            $ref: "#/components/schemas/Object"
          verb:
            const: create
            type: string
        required:
        - verb
        - object
        type: object
      - description: Sent with the uid and resourceVersion that the decision saw.
        properties:
          propagation:
            $ref: "#/components/schemas/Propagation"
          verb:
            const: delete
            type: string
        required:
        - verb
        - propagation
        type: object
      - description: >-
          Deletes a Pod, if its disruption budgets allow that. Sent with the uid that the
          decision saw.
        properties:
          verb:
            const: evict
            type: string
        required:
        - verb
        type: object
      - description: A write to something that is not Kubernetes.
        properties:
          details: true
          name:
            type: string
          verb:
            const: external
            type: string
        required:
        - verb
        - name
        - details
        type: object
    AuditData:
      description: >-
        The `data` of an audit event. Its `time` is when the request ended, by the API
        server's clock.
      properties:
        auditId:
          description: The API server's id of the request. A client may choose it.
          type: string
        code:
          description: The HTTP status of the answer.
          format: uint16
          maximum: 65535
          minimum: 0
          type: integer
        group:
          description: The API group; empty for the core group.
          type: string
        groups:
          items:
            type: string
          type: array
        impersonatedUser:
          description: Whom that user acted as.
          type:
          - string
          - "null"
        name:
          description: Absent for `deletecollection`, and for a creation by `generateName`.
          type:
          - string
          - "null"
        namespace:
          type:
          - string
          - "null"
        previousVersion:
          description: The resourceVersion that an `update` was based on.
          type:
          - string
          - "null"
        receivedAt:
          format: date-time
          type: string
        resource:
          description: In the plural.
          type: string
        resourceVersion:
          description: >-
            The resourceVersion in the answer. Only the audit level `RequestResponse` gives
            it.
          type:
          - string
          - "null"
        sourceIPs:
          items:
            type: string
          type: array
        subresource:
          type:
          - string
          - "null"
        uid:
          description: The object's, where the API server said it.
          type:
          - string
          - "null"
        user:
          description: Who was authenticated.
          type: string
        userAgent:
          type: string
        via:
          anyOf:
          - $ref: "#/components/schemas/Via"
          - type: "null"
          description: Absent for the audit webhook.
      required:
      - auditId
      - user
      - groups
      - sourceIPs
      - userAgent
      - group
      - resource
      - code
      - receivedAt
      type: object
    Cause:
      description: The message that a function was handling.
      properties:
        sequence:
          format: uint64
          minimum: 0
          type: integer
        subject:
          description: Its subject, without the stream's prefix.
          type: string
      required:
      - sequence
      - subject
      type: object
    ChangeData:
      description: The `data` of a Kubernetes event.
      properties:
        object:
          allOf:
          - $ref: "#/components/schemas/Object"
          description: The object, without `managedFields` and the last-applied annotation.
        omitted:
          description: >-
            JSON Pointers to the fields that `object` lacks, as when only its metadata is
            published. `/` stands for all.
          items:
            type: string
          type: array
        patch:
          description: On updates, the RFC 6902 patch from the object's previous event to this one.
          items:
            $ref: "#/components/schemas/PatchOp"
          type:
          - array
          - "null"
        redacted:
          description: JSON Pointers to the values of `object` that were blanked.
          items:
            type: string
          type: array
      required:
      - object
      type: object
    CloudData:
      description: The `data` of an OpenStack event.
      properties:
        fault:
          description: >-
            What went wrong, in fixed words. The cloud's own message may quote secrets, and
            is not copied.
          type:
          - string
          - "null"
        notification:
          anyOf:
          - $ref: "#/components/schemas/Notification"
          - type: "null"
          description: Set where a notification said it.
        object:
          allOf:
          - $ref: "#/components/schemas/Object"
          description: >-
            A fixed set of fields for each resource, with `id` and `project_id`. What is
            not known is null or empty.
        patch:
          description: The RFC 6902 patch from the previous state, where that is known.
          items:
            $ref: "#/components/schemas/PatchOp"
          type:
          - array
          - "null"
        polledAt:
          description: "Set where a poll found it: the cloud's clock as the list began."
          format: date-time
          type:
          - string
          - "null"
        redacted:
          description: JSON Pointers to the values of `object` that were blanked.
          items:
            type: string
          type: array
        resource:
          description: Such as `server`, `port` or `floatingip`.
          type: string
        service:
          description: "`compute`, `network`, `volume`, `image` or `identity`, or `unknown` for a message that cannot be read."
          type: string
      required:
      - service
      - resource
      - object
      type: object
    Due:
      description: >-
        Wakes a program that is scaled to zero, because a time that it waits for has
        come.
      properties:
        at:
          description: That time.
          format: date-time
          type: string
      required:
      - at
      type: object
    Envelope:
      description: A CloudEvent 1.0 as Wakeline writes it.
      properties:
        apigroup:
          description: Empty for the core group.
          type:
          - string
          - "null"
        apiversion:
          description: "With `dataref`: the object's `apiVersion`."
          type:
          - string
          - "null"
        authid:
          description: "Added by queries: the user who made the change."
          type:
          - string
          - "null"
        authmatch:
          description: "Added by queries: whether that user is `sure` or `likely`."
          type:
          - string
          - "null"
        authtype:
          description: "Added by queries, with `authid`: `user`, `service_account`, `system` or `unauthenticated`."
          type:
          - string
          - "null"
        causationid:
          description: On outcomes and emitted events, the `id` of the causing event.
          type:
          - string
          - "null"
        chain:
          description: >-
            On emitted events, the functions whose events led to this one, oldest first and
            joined by spaces.
          type:
          - string
          - "null"
        cluster:
          type:
          - string
          - "null"
        clusteruid:
          description: The uid of the namespace `kube-system`.
          type:
          - string
          - "null"
        data:
          description: Absent where `dataref` is set.
        datacontenttype:
          type:
          - string
          - "null"
        dataref:
          description: Where `data` is, if it was too large for a message.
          type:
          - string
          - "null"
        dataschema:
          description: The versioned id of the JSON Schema of `data`.
          type:
          - string
          - "null"
        id:
          description: Derived from the change, so the same from any replica.
          type: string
        inferred:
          description: "`\"true\"` when worked out from a list, not watched."
          type:
          - string
          - "null"
        kind:
          type:
          - string
          - "null"
        manager:
          description: A hint from `managedFields` at who wrote.
          type:
          - string
          - "null"
        name:
          type:
          - string
          - "null"
        namespace:
          type:
          - string
          - "null"
        partitionkey:
          description: The same as `subject`.
          type:
          - string
          - "null"
        replayed:
          description: "Added on the way out: `\"true\"` when sent again."
          type:
          - string
          - "null"
        resourceversion:
          type:
          - string
          - "null"
        sequence:
          description: "Added on the way out: the log's sequence, zero-padded."
          type:
          - string
          - "null"
        source:
          description: "`/wakeline/<first token>/<cluster or cloud>`"
          type: string
        specversion:
          type: string
        subject:
          description: The NATS subject's tokens between the cluster and the last.
          type: string
        time:
          format: date-time
          type: string
        traceparent:
          description: The W3C context of the trace that a change begins. Its outcomes repeat it.
          type:
          - string
          - "null"
        type:
          description: "`io.wakeline.<first token>.<last token>`"
          type: string
        uid:
          type:
          - string
          - "null"
        uncompared:
          description: "`\"true\"` on an update for which the bridge could not find out whether a redacted value changed."
          type:
          - string
          - "null"
      required:
      - specversion
      - id
      - source
      - type
      - subject
      - time
      type: object
    Notification:
      description: Where an event came from.
      properties:
        eventType:
          description: As the service named it, such as `instance.create.end`.
          type: string
        globalRequestId:
          description: The request that caused this one, perhaps in another service.
          type:
          - string
          - "null"
        messageId:
          type:
          - string
          - "null"
        requestId:
          type:
          - string
          - "null"
        userId:
          description: The user who acted, who need not be the owner.
          type:
          - string
          - "null"
      required:
      - eventType
      type: object
    Object:
      additionalProperties: true
      description: A Kubernetes object, with `apiVersion` and `kind`.
      type: object
    ObjectRef:
      description: Names one object.
      properties:
        group:
          description: The API group; empty for the core group.
          type: string
        kind:
          type: string
        name:
          type: string
        namespace:
          type:
          - string
          - "null"
      required:
      - group
      - kind
      - name
      type: object
    OutcomeData:
      description: The `data` of an outcome.
      properties:
        actions:
          items:
            $ref: "#/components/schemas/Action"
          type: array
        cause:
          $ref: "#/components/schemas/Cause"
        dryRun:
          description: True when a dry run said it.
          type: boolean
        function:
          type: string
        reason:
          description: Why, in a sentence for a person.
          type: string
        sequence:
          description: The function's view held the log up to this sequence at least.
          format: uint64
          minimum: 0
          type: integer
        target:
          $ref: "#/components/schemas/Target"
      required:
      - function
      - target
      - actions
      - reason
      - sequence
      - cause
      type: object
    Padding:
      description: Takes the place of an event that NATS lost from the end of the log.
      properties:
        upTo:
          description: The last sequence that a consumer had been given.
          format: uint64
          minimum: 0
          type: integer
      required:
      - upTo
      type: object
    PatchOp:
      description: One RFC 6902 operation, with the value that it overwrites.
      oneOf:
      - properties:
          op:
            const: add
            type: string
          path:
            type: string
          value: true
        required:
        - op
        - path
        - value
        type: object
      - properties:
          old: true
          op:
            const: remove
            type: string
          path:
            type: string
        required:
        - op
        - path
        - old
        type: object
      - properties:
          old: true
          op:
            const: replace
            type: string
          path:
            type: string
          value: true
        required:
        - op
        - path
        - value
        - old
        type: object
    PluginData:
      description: >-
        One plugin on one node. That it answers does not prove that the kubelet has
        accepted it.
      properties:
        endpoint:
          description: Where it serves. Empty means the socket itself.
          type: string
        identified:
          description: False where the plugin has not said its name, so that `name` is its socket's.
          type: boolean
        name:
          type: string
        node:
          type: string
        problem:
          description: Why it counts as unresponsive.
          type:
          - string
          - "null"
        restarts:
          description: How often its socket was made anew.
          format: uint32
          minimum: 0
          type: integer
        since:
          description: When the agent first saw it in this state.
          format: date-time
          type: string
        socket:
          description: The path of its socket, from the kubelet's root.
          type: string
        socketId:
          description: Changes when the socket is made anew.
          type: string
        state:
          $ref: "#/components/schemas/SocketState"
        type:
          description: "`CSIPlugin`, `DevicePlugin`, `DRAPlugin`, or `Unknown` for a socket that has never answered."
          type: string
        versions:
          items:
            type: string
          type: array
      required:
      - node
      - type
      - name
      - identified
      - versions
      - endpoint
      - socket
      - socketId
      - state
      - since
      - restarts
      type: object
    Propagation:
      description: What becomes of the objects that a deleted object owns.
      enum:
      - Background
      - Foreground
      - Orphan
      type: string
    Resource:
      description: A resource and all its names.
      properties:
        categories:
          default: []
          items:
            type: string
          type: array
        group:
          description: The API group; empty for the core group.
          type: string
        kind:
          type: string
        namespaced:
          type: boolean
        plural:
          type: string
        shortNames:
          default: []
          items:
            type: string
          type: array
        singular:
          type: string
        version:
          type: string
      required:
      - group
      - version
      - kind
      - plural
      - singular
      - namespaced
      type: object
    Resync:
      description: Asks a function to look at every existing object.
      properties:
        reason:
          type: string
        settings:
          description: >-
            The hash of the settings that it was asked for. The sweep runs with those that
            are in force.
          type: string
      required:
      - settings
      - reason
      type: object
    Retry:
      description: Asks a function to handle a dead letter again.
      properties:
        cause:
          $ref: "#/components/schemas/Cause"
        target:
          $ref: "#/components/schemas/Target"
      required:
      - target
      - cause
      type: object
    SocketState:
      enum:
      - answering
      - unresponsive
      - gone
      type: string
    Span:
      description: >-
        A time in which events were stored late (`resumed`), steps may be missing
        (`gap`) or nothing was seen (`unwatched`).
      properties:
        from:
          description: Absent when the start is not known.
          format: date-time
          type:
          - string
          - "null"
        namespace:
          description: Set where only one namespace is concerned.
          type:
          - string
          - "null"
        reason:
          description: Why, in a sentence for a person.
          type: string
        to:
          format: date-time
          type: string
      required:
      - to
      - reason
      type: object
    Synced:
      description: >-
        The log holds every watched object of a resource, or every plugin socket of a
        node.
      properties:
        filters:
          default: []
          description: >-
            An object is watched if it passes any of these. Empty means that all are
            watched.
          items:
            $ref: "#/components/schemas/WatchFilter"
          type: array
        namespace:
          description: Set where the bridge's rights make it watch each namespace by itself.
          type:
          - string
          - "null"
        node:
          description: Set by the plugin agent.
          type:
          - string
          - "null"
        objects:
          description: How many objects the log holds.
          format: uint64
          minimum: 0
          type: integer
        project:
          description: "Set by a cloud's poll: the one project that it lists, unless it lists all."
          type:
          - string
          - "null"
        resource:
          anyOf:
          - $ref: "#/components/schemas/Resource"
          - type: "null"
          description: Set by the bridge.
      required:
      - objects
      type: object
    Target:
      description: What an outcome is about.
      properties:
        group:
          description: The API group; empty for the core group.
          type: string
        kind:
          type: string
        kubeconfig:
          anyOf:
          - $ref: "#/components/schemas/ObjectRef"
          - type: "null"
          description: >-
            For an object in a workload cluster, the Secret that holds that cluster's
            kubeconfig.
        name:
          type: string
        namespace:
          type:
          - string
          - "null"
        uid:
          type:
          - string
          - "null"
      required:
      - group
      - kind
      - name
      type: object
    Via:
      description: How Wakeline learned of a write.
      oneOf:
      - const: admission
        description: The admission webhook saw the request, and the log then showed the change.
        type: string
      - const: import
        description: "`wakeline audit import` read a cloud provider's record."
        type: string
    WatchFilter:
      description: Conditions that an object must all meet.
      properties:
        annotation:
          description: An annotation that it must have.
          type:
          - string
          - "null"
        metadataOnly:
          description: >-
            Of an object that passes only such filters, the log holds `apiVersion`, `kind`
            and `metadata`.
          type: boolean
        namespaces:
          items:
            type: string
          type: array
        selector:
          description: A label selector.
          type:
          - string
          - "null"
        when:
          description: A CEL condition over `object`.
          type:
          - string
          - "null"
      type: object
defaultContentType: application/cloudevents+json
info:
  description: >-
    CloudEvents on NATS JetStream. Ignore fields and last tokens that you do not
    know.
  title: Wakeline
  version: "0.2.0"
operations:
  audit:
    action: send
    channel:
      $ref: "#/channels/audit"
  custom:
    action: send
    channel:
      $ref: "#/channels/custom"
  fn:
    action: send
    channel:
      $ref: "#/channels/fn"
  k8s:
    action: send
    channel:
      $ref: "#/channels/k8s"
  openstack:
    action: send
    channel:
      $ref: "#/channels/openstack"
  plugin:
    action: send
    channel:
      $ref: "#/channels/plugin"
  sys:
    action: send
    channel:
      $ref: "#/channels/sys"
servers:
  local:
    host: 127.0.0.1:4222
    protocol: nats
