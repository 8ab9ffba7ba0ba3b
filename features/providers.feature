Feature: One blocking budget under each provider
  The gateway has one replica, and a PodDisruptionBudget that forbids its eviction. What becomes of the
  upgrade depends on which provider drains the node.

  Background:
    Given the cluster "one-node" on Kubernetes <from>
    And the workload "gateway" is running

  Scenario Outline: Under <provider> the upgrade stalls
    Given the provider is "<provider>"
    When the cluster is upgraded to <to>
    Then the operation ends as "stalled"
    And "gateway" held its node for ever
    And the rehearsal finds that "gateway" blocks the drain, naming "gateway-budget"
    And "gateway" was available throughout
    And nothing else was disrupted

    Examples:
      | provider  |
      | kubectl   |
      | karpenter |
      | capi      |

  Scenario Outline: Under <provider> the upgrade fails after <wait>, and is resumed once the budget has room
    Given the provider is "<provider>"
    When the cluster is upgraded to <to>
    Then the operation ends as "failed"
    And "gateway" held its node for about <wait>, and then the provider failed
    And the rehearsal finds that "gateway" blocks the drain, naming "gateway-budget"
    When "gateway" is scaled to 2 replicas
    And the upgrade is resumed
    Then the operation ends as "done"
    And every node is on <to>
    And "gateway" was available throughout
    And nothing else was disrupted

    Examples:
      | provider | wait       |
      | eks      | 15 minutes |
      | aks      | 30 minutes |

  Scenario Outline: Under <provider> with <setting> <value> the budget is overridden after <wait>
    Given the provider is "<provider>"
    And the setting "<setting>" is "<value>"
    When the cluster is upgraded to <to>
    Then the operation ends as "done"
    And "gateway" held its node for about <wait>, and then the provider forced it out
    And the rehearsal finds that "gateway" has an outage, naming "gateway-budget"
    And every node is on <to>
    And nothing else was disrupted

    Examples:
      | provider  | setting                  | value | wait       |
      | gke       | strategy                 | surge | 1 hour     |
      | eks       | force                    | true  | 15 minutes |
      | karpenter | termination-grace-period | 2h    | 2 hours    |
      | talos     | os-upgrade               | true  | 5 minutes  |

  Scenario: A Kubernetes upgrade on Talos drains nothing, so the budget is never asked
    Given the provider is "talos"
    When the cluster is upgraded to <to>
    Then every node is on <to>
    And the pods of "gateway" were moved 0 times
