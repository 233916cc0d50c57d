//! Permission rules, network rules and rates, as pure decisions.

pub mod price;
pub mod rate;
pub mod rules;

pub mod net;
