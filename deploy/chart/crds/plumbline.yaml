---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustersyncs.plumbline.dev
spec:
  group: plumbline.dev
  names:
    categories:
    - plumbline
    kind: ClusterSync
    plural: clustersyncs
    singular: clustersync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.holds[0].reason
      name: Hold
      type: string
    - jsonPath: .status.planId
      name: Plan
      type: string
    - jsonPath: .status.machines.replace
      name: Replace
      type: integer
    - jsonPath: .status.driftedObjects
      name: Drifted
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .status.provider
      name: Provider
      priority: 1
      type: string
    - jsonPath: .status.revision
      name: Revision
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: How one cluster stands against git. `plumbline approve` and `suspend` write its spec.
        properties:
          spec:
            properties:
              approval:
                description: Releases the plan with this id, once.
                nullable: true
                properties:
                  at:
                    format: date-time
                    type: string
                  by:
                    type: string
                  now:
                    description: Also skips windows and waves.
                    type: boolean
                  planId:
                    type: string
                required:
                - planId
                - by
                - at
                type: object
              cluster:
                description: What a record is about.
                properties:
                  group:
                    type: string
                  kind:
                    description: Set for a shared manifest only.
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                type: object
              suspension:
                nullable: true
                properties:
                  at:
                    format: date-time
                    type: string
                  by:
                    type: string
                  reason:
                    type: string
                  until:
                    format: date-time
                    nullable: true
                    type: string
                required:
                - by
                - at
                type: object
            type: object
          status:
            properties:
              conditions:
                items:
                  description: One aspect of the phase, by the kstatus conventions.
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              drift:
                description: The first drifted fields.
                items:
                  properties:
                    found:
                      type: string
                    kind:
                      type: string
                    manager:
                      type: string
                    name:
                      type: string
                    path:
                      description: Empty when the whole object is gone.
                      type: string
                    time:
                      type: string
                    wanted:
                      description: Masked and shortened; empty when absent.
                      type: string
                  type: object
                type: array
              driftSince:
                format: date-time
                nullable: true
                type: string
              driftedObjects:
                format: int64
                minimum: 0
                type: integer
              firstRun:
                description: It was met when the instance had no records, and has not been seen to exist since.
                type: boolean
              history:
                description: Newest first.
                items:
                  properties:
                    approver:
                      type: string
                    author:
                      type: string
                    commit:
                      type: string
                    machines:
                      properties:
                        add:
                          format: int64
                          minimum: 0
                          type: integer
                        remove:
                          format: int64
                          minimum: 0
                          type: integer
                        replace:
                          format: int64
                          minimum: 0
                          type: integer
                      type: object
                    outcome:
                      enum:
                      - Created
                      - Adopted
                      - Applied
                      - Repaired
                      - Rolling
                      - Completed
                      - Superseded
                      - Failed
                      - Deleted
                      type: string
                    planId:
                      type: string
                    signer:
                      type: string
                    summary:
                      type: string
                    time:
                      format: date-time
                      type: string
                  type: object
                type: array
              holds:
                items:
                  properties:
                    message:
                      type: string
                    reason:
                      enum:
                      - FirstRun
                      - ApprovalRequired
                      - Inherited
                      - RepairDisrupts
                      - WindowClosed
                      - WaveWaiting
                      - RollingCapReached
                      - EtcdRolling
                      - ControlPlaneRolling
                      - PoolsNotReady
                      - ManagedElsewhere
                      - HistoryRewritten
                      - InputUnreadable
                      - Fight
                      - Suspended
                      type: string
                  required:
                  - reason
                  - message
                  type: object
                type: array
              labels:
                additionalProperties:
                  type: string
                description: The root document's labels, which selectors match.
                type: object
              machines:
                description: What that plan has still to do.
                properties:
                  add:
                    format: int64
                    minimum: 0
                    type: integer
                  remove:
                    format: int64
                    minimum: 0
                    type: integer
                  replace:
                    format: int64
                    minimum: 0
                    type: integer
                type: object
              message:
                description: One line on why the cluster is in this phase.
                type: string
              objects:
                description: "The objects that have existed, as `Kind/name`: one of them that is gone has vanished, and is not new."
                items:
                  type: string
                type: array
              observedGeneration:
                format: int64
                type: integer
              pending:
                description: The same in words, a line for each machine group or deletion.
                items:
                  type: string
                type: array
              phase:
                enum:
                - Synced
                - Progressing
                - Held
                - Drifted
                - Failed
                - Paused
                - Orphaned
                - Missing
                - Deleting
                - Deleted
                type: string
              planId:
                description: The id of the plan that waits or rolls; empty when there is none.
                type: string
              provider:
                type: string
              revision:
                description: The last commit that changed the cluster.
                type: string
              rewrittenFrom:
                description: A commit that the cluster had and the branch no longer has, while a disruption waits on that account.
                type: string
              rolledAt:
                description: When its last rollout ended; later waves soak from here.
                format: date-time
                nullable: true
                type: string
              rollout:
                description: Present while the cluster holds one of the fleet's rolling slots.
                nullable: true
                properties:
                  groups:
                    description: The machine groups that were cleared to roll, as `Kind/name`.
                    items:
                      type: string
                    type: array
                  planId:
                    type: string
                  startedAt:
                    format: date-time
                    type: string
                  targets:
                    description: Digests of the gated changes that the id stands for, so that it stays while they are carried out.
                    items:
                      type: string
                    type: array
                required:
                - planId
                - startedAt
                - targets
                - groups
                type: object
              settling:
                description: Machines that plumbline asked for, outside a rollout, are not all ready yet.
                type: boolean
              spentApproval:
                description: The approval that has been used up.
                nullable: true
                properties:
                  at:
                    format: date-time
                    type: string
                  by:
                    type: string
                  now:
                    description: Also skips windows and waves.
                    type: boolean
                  planId:
                    type: string
                required:
                - planId
                - by
                - at
                type: object
            type: object
        type: object
    selectableFields:
    - jsonPath: .spec.cluster.name
    - jsonPath: .status.phase
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetsyncs.plumbline.dev
spec:
  group: plumbline.dev
  names:
    categories:
    - plumbline
    kind: FleetSync
    plural: fleetsyncs
    singular: fleetsync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.initialized
      name: Initialized
      type: boolean
    - jsonPath: .spec.suspension.by
      name: Suspended-By
      type: string
    - jsonPath: .spec.suspension.until
      name: Until
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.errors[0]
      name: Error
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The state of one plumbline instance. `plumbline suspend --all` writes its spec.
        properties:
          spec:
            properties:
              suspension:
                description: "`suspend --all`: covers shared manifests and clusters yet to come, too."
                nullable: true
                properties:
                  at:
                    format: date-time
                    type: string
                  by:
                    type: string
                  reason:
                    type: string
                  until:
                    format: date-time
                    nullable: true
                    type: string
                required:
                - by
                - at
                type: object
            type: object
          status:
            properties:
              errors:
                description: The first problems in the repository.
                items:
                  type: string
                type: array
              hasFleet:
                description: The repository has had a `Fleet`, so its absence is a fault.
                type: boolean
              initialized:
                description: Every cluster of the first run has its record, so a cluster without one is new.
                type: boolean
              types:
                description: Every type that this instance has applied, so that it can prune one that git no longer mentions.
                items:
                  description: A kind in one API version.
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
