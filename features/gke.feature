Feature: GKE
  GKE runs an upgrade itself, so it goes on without a client. A blue-green upgrade keeps the old nodes
  for an hour's soak, and can be rolled back until they are deleted.

  Scenario: A regional control plane stays available, also after the client has gone
    Given the cluster "gke-regional" on Kubernetes <from>
    And the workload "web" is running
    When the control plane starts upgrading to <to>
    And the client disconnects
    Then the operation is still running
    And upgrading the control plane to <to> is refused, naming "in progress"
    And the operation ends as "done"
    And the control plane is on <to>
    And the API was available throughout
    And "web" was available throughout

  Scenario: A zonal control plane is away for minutes, while workloads keep running
    Given the cluster "gke-zonal" on Kubernetes <from>
    And the workload "web" is running
    When the control plane is upgraded to <to>
    Then the API was down for at least 10 seconds
    And the rehearsal finds that "API" has an outage, naming "only API server"
    And the upgrade took at least 5 minutes
    And "web" was available throughout

  Scenario: A pool's upgrade goes on without its client
    Given the cluster "gke-zonal" on Kubernetes <from>
    And the workload "web" is running
    When the control plane is upgraded to <to>
    And the node group "default-pool" starts upgrading to <to>
    And the client disconnects
    Then the operation ends as "done"
    And every node is on <to>
    And the upgrade needed 1 extra node
    And "web" was available throughout

  Scenario: The same upgrade by hand ends with its client, and has to be resumed
    Given the cluster "gke-zonal" on Kubernetes <from>
    And the provider is "kubectl"
    And the workload "web" is running
    When the control plane is upgraded to <to>
    And the node group "default-pool" starts upgrading to <to>
    And the client disconnects
    Then the operation ends as "interrupted"
    And "web" runs on nodes of <from>
    When the upgrade is resumed
    Then every node is on <to>
    And the rehearsal finds that "API" has an outage
    And nothing else was disrupted

  Scenario: A blue-green pool is rolled back when a workload fails on the new nodes
    Given the cluster "gke-zonal" on Kubernetes <from>
    And the workload "web" is running
    And "web" fails on nodes of <to>
    When the control plane is upgraded to <to>
    And the node group "default-pool" starts upgrading to <to> with the "blue-green" strategy
    And 20 minutes pass
    And the upgrade is rolled back
    Then the operation ends as "rolled back"
    And the nodes are "default-pool-1", "default-pool-2" and "default-pool-3"
    And every node is on <from>
    And "web" had at least 2 ready pods throughout
    And "web" was available throughout
    And the rehearsal finds that "API" has an outage
    And nothing else was disrupted

  Scenario: If nobody rolls back, blue is deleted and takes the last good pods with it
    Given the cluster "gke-zonal" on Kubernetes <from>
    And the workload "web" is running
    And "web" fails on nodes of <to>
    When the control plane is upgraded to <to>
    And the node group "default-pool" is upgraded to <to> with the "blue-green" strategy
    Then the rehearsal finds that "web" has an outage, naming "web-budget"
    And the rehearsal finds that "web" is stranded, naming "never gets ready on <to>"
    And rolling back is refused, naming "deleted"
