//! Runs tree-sitter, within a budget that keeps its time linear.
//!
//! The budget counts work and not time, so that a command always gets the same verdict.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;

use tree_sitter::{ParseOptions, ParseState, Parser, Tree};

/// The source is handed over in pieces of this size, so that looking ahead is counted.
const PIECE_BYTES: usize = 256;
/// What a piece costs, and what a hundred of the parser's steps cost, sound or in error.
const PIECE_COST: usize = 2;
const STEPS_COST: usize = 4;
const RECOVERY_COST: usize = 200;
/// The budget is this, and one for each byte.
const BASE_BUDGET: usize = 10_000;

thread_local! {
    static PARSER: RefCell<Option<Parser>> = RefCell::new({
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok().map(|()| parser)
    });
}

pub fn parse(source: &str) -> Option<Tree> {
    let budget = Cell::new(BASE_BUDGET + source.len());
    let spend = |cost| {
        budget.set(budget.get().saturating_sub(cost));
        budget.get() > 0
    };
    let mut progress = |state: &ParseState| {
        let cost = if state.has_error() { RECOVERY_COST } else { STEPS_COST };
        if spend(cost) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let mut read = |at: usize, _| {
        let rest = source.as_bytes().get(at..).filter(|_| spend(PIECE_COST)).unwrap_or_default();
        &rest[..rest.len().min(PIECE_BYTES)]
    };
    let tree = PARSER.with_borrow_mut(|parser| {
        let parser = parser.as_mut()?;
        parser.reset();
        let options = ParseOptions::new().progress_callback(&mut progress);
        parser.parse_with_options(&mut read, None, Some(options))
    });
    // Out of budget, the source seemed to end early.
    tree.filter(|_| budget.get() > 0)
}
