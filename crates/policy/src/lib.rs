//! Permission rules, network rules and rates, as pure decisions.
