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
      | openshift |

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
      | kops     | 15 minutes |

  Scenario Outline: Under <provider> a drain in place fails after <wait>
    Given the provider is "<provider>"
    And the setting "drain" is "true"
    When the cluster is upgraded to <to>
    Then the operation ends as "failed"
    And "gateway" held its node for about <wait>, and then the provider failed
    And the rehearsal finds that "gateway" blocks the drain, naming "gateway-budget"

    Examples:
      | provider  | wait       |
      | kubespray | 24 minutes |
      | rke2      | 15 minutes |
      | k3s       | 15 minutes |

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
      | provider      | setting                  | value | wait       |
      | gke           | strategy                 | surge | 1 hour     |
      | gke-autopilot | strategy                 | surge | 1 hour     |
      | eks           | force                    | true  | 15 minutes |
      | karpenter     | termination-grace-period | 2h    | 2 hours    |
      | eks-auto      | strategy                 | surge | 24 hours   |
      | talos         | os-upgrade               | true  | 5 minutes  |
      | asg           | drain                    | true  | 5 minutes  |

  Scenario Outline: Under <provider> nothing is drained by default, so the budget is never asked
    Given the provider is "<provider>"
    When the cluster is upgraded to <to>
    Then every node is on <to>
    And the pods of "gateway" were moved 0 times

    Examples:
      | provider |
      | talos    |
      | rke2     |
      | k3s      |

  Scenario: An instance refresh with no termination handler ends the machine under the pod
    Given the provider is "asg"
    When the cluster is upgraded to <to>
    Then the operation ends as "done"
    And the rehearsal finds that "gateway" has an outage, naming "does not drain"
    And every node is on <to>
