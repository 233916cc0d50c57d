//! What a session may spend, and what it has.

use outboard_policy::price::Price;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conversation::Usage;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    pub turns: Option<u64>,
    pub tokens: Option<u64>,
    /// Time at work. Waiting for a person, or for a resume, is free.
    pub time_ms: Option<u64>,
    /// In millionths of a dollar.
    pub cost: Option<u64>,
}

/// A session's own spending and its sub-agents'.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spent {
    pub turns: u64,
    pub usage: Usage,
    pub time_ms: u64,
    /// In millionths of a dollar, for the turns that had a price.
    pub cost: u64,
}

impl Budget {
    pub fn less(&self, spent: &Spent) -> Budget {
        let left = |most: Option<u64>, used| most.map(|most| most.saturating_sub(used));
        Budget {
            turns: left(self.turns, spent.turns),
            tokens: left(self.tokens, spent.usage.total()),
            time_ms: left(self.time_ms, spent.time_ms),
            cost: left(self.cost, spent.cost),
        }
    }

    /// The key of the first budget of which nothing is left.
    pub fn exhausted(&self) -> Option<&'static str> {
        let budgets = [
            (self.turns, "limits.turns"),
            (self.tokens, "limits.tokens"),
            (self.time_ms, "limits.time"),
            (self.cost, "limits.cost"),
        ];
        budgets.into_iter().find(|(left, _)| *left == Some(0)).map(|(_, key)| key)
    }
}

impl Spent {
    pub fn add_request(&mut self, usage: Usage, price: Price) {
        let priced = [
            (usage.input, price.input),
            (usage.cache_read, price.cache_read),
            (usage.cache_write, price.cache_write),
            (usage.output, price.output),
        ];
        let each = priced.map(|(tokens, price)| u128::from(tokens) * u128::from(price));
        let cost = each.into_iter().fold(0, u128::saturating_add).div_ceil(1_000_000);
        self.cost = self.cost.saturating_add(u64::try_from(cost).unwrap_or(u64::MAX));
        self.usage += usage;
    }

    /// A sub-agent's time is not added: it passed during its parent's call.
    pub(crate) fn add_sub_agent(&mut self, child: &Spent) {
        self.turns = self.turns.saturating_add(child.turns);
        self.cost = self.cost.saturating_add(child.cost);
        self.usage += child.usage;
    }
}
