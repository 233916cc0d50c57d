//! Any part of the chain of events that led to a session's present, with its step numbers.
//!
//! A part is read backwards from a milestone, whose steps are known, until every call that it
//! mentions has been seen being made. That is all that it takes to describe it.

use std::collections::HashSet;
use std::sync::Arc;

use outboard_core::event::{Body, Event, Summary};
use outboard_core::history::{self, Describer, Entry, NoSuchStep};
use outboard_core::{EventId, Hash, SessionId};
use outboard_runtime::hosted::{Database, MILESTONE_SPACING, Milestone};
use tokio::sync::Semaphore;

use super::blocking;
use crate::{Error, Result};

/// Read beyond what is wanted, for the start of the turn that it begins in.
const SLACK: u64 = 16;
/// In steps. Each is several events, so the store leaves no such gap between the milestones it sets.
const WIDEST_GAP: u64 = 2 * MILESTONE_SPACING;

/// Each holds a whole log in memory.
static SURVEYS: Semaphore = Semaphore::const_new(1);

pub struct Past {
    store: Arc<dyn Database>,
    pub head: EventId,
    pub summary: Summary,
}

#[derive(serde::Serialize)]
#[serde(transparent)]
pub struct Placed {
    pub entry: Entry,
    /// How many were done after it.
    #[serde(skip)]
    pub steps: u64,
}

impl Placed {
    pub fn place(&self) -> Milestone {
        Milestone { event: self.entry.event.id, steps: self.steps }
    }

    pub fn is_first(&self) -> bool {
        self.entry.event.parent.is_none()
    }
}

/// Entries in a row, and the index of the one that was looked for.
pub type Found = (Vec<Placed>, usize);

impl Past {
    pub async fn of(store: &Arc<dyn Database>, session: SessionId) -> Result<Past> {
        let (head, summary) = store.latest(session).await?;
        Ok(Past { store: Arc::clone(store), head, summary })
    }

    fn present(&self) -> Milestone {
        Milestone { event: self.head, steps: self.summary.steps }
    }

    /// At least so many, if there are.
    pub async fn newest(&self, count: usize) -> Result<Vec<Placed>> {
        Ok(self.read(self.present(), count, None, |placed| placed.len() >= count).await?.0)
    }

    /// About so many, and more than none.
    pub async fn oldest(&self, count: usize) -> Result<Vec<Placed>> {
        let top = self.top(|_| true, count).await?;
        Ok(self.read(top, count, None, |_| false).await?.0)
    }

    /// The event that ends a step after step 0, with about so many entries before and after it.
    pub async fn around_step(&self, step: u64, margins: (usize, usize)) -> Result<Found> {
        let missing = NoSuchStep { asked: step, last: self.summary.steps };
        let is_past = |it: Milestone| it.steps >= step;
        let found = match step <= missing.last {
            true => self.around(is_past, margins).await?,
            false => None,
        };
        found.ok_or_else(|| outboard_runtime::Error::from(missing).into())
    }

    /// `None` if the present no longer comes from there.
    pub async fn around_place(
        &self,
        place: Milestone,
        margins: (usize, usize),
    ) -> Result<Option<Found>> {
        let Milestone { event, steps } = place;
        let is_past = |it: Milestone| {
            let is_later = it.event.session == event.session && it.event.seq >= event.seq;
            it.steps > steps || it.steps == steps && is_later
        };
        let top = self.top(is_past, margins.1).await?;
        let index = |placed: &[Placed]| placed.iter().position(|it| it.place() == place);
        let is_enough = |placed: &[Placed]| match index(placed) {
            Some(index) => index >= margins.0,
            None => placed.first().is_some_and(|first| first.steps < steps),
        };
        let (placed, _) = self.read(top, margins.0 + margins.1, None, is_enough).await?;
        Ok(index(&placed).map(|index| (placed, index)))
    }

    /// The same for one of the session's own events.
    pub async fn around_seq(&self, seq: u64, margins: (usize, usize)) -> Result<Option<Found>> {
        let wanted = EventId { seq, ..self.head };
        let is_past = |it: Milestone| it.event.session == wanted.session && it.event.seq >= seq;
        let found = self.around(is_past, margins).await?;
        Ok(found.filter(|(placed, index)| placed[*index].entry.event.id == wanted))
    }

    /// Knows enough to describe `event`, before which so many steps were done.
    pub async fn describer_for(&self, event: &Event, steps: u64) -> Result<Describer> {
        let Some(parent) = event.parent else { return Ok(Describer::default()) };
        let top = Milestone { event: parent, steps };
        Ok(self.read(top, 0, mentioned(&event.body), |placed| !placed.is_empty()).await?.1)
    }

    /// The files after a step, or by default at present.
    pub async fn checkpoint(&self, step: Option<u64>) -> Result<Option<Hash>> {
        let last = match step {
            None => self.head,
            Some(0) => return Ok(self.ends_of_step_zero().await?.map(|(_, end)| end)),
            Some(step) => {
                let (placed, index) = self.around_step(step, (0, 0)).await?;
                placed[index].entry.event.id
            }
        };
        Ok(self.store.checkpoint(last).await?)
    }

    /// The files that a span begins with, as [`history::ends`] has them.
    pub async fn starting_checkpoint(&self, step: Option<u64>) -> Result<Option<Hash>> {
        match step.unwrap_or(0) {
            0 => Ok(self.ends_of_step_zero().await?.map(|(start, _)| start)),
            _ => self.checkpoint(step).await,
        }
    }

    async fn ends_of_step_zero(&self) -> Result<Option<(Hash, Hash)>> {
        let top = self.top(|it| it.steps > 0, 0).await?;
        let start = self.store.chain(top.event, u64::MAX).await?;
        Ok(history::ends(&start, None, Some(0)).map_err(outboard_runtime::Error::from)?)
    }

    /// Finds the first place that `is_past`, as all after it must be.
    async fn around(
        &self,
        is_past: impl Fn(Milestone) -> bool + Copy,
        (before, after): (usize, usize),
    ) -> Result<Option<Found>> {
        let index = |placed: &[Placed]| placed.iter().position(|it| is_past(it.place()));
        let is_enough =
            |placed: &[Placed]| !placed.is_empty() && index(placed).is_none_or(|it| it > before);
        let top = self.top(is_past, after).await?;
        let (placed, _) = self.read(top, before + after, None, is_enough).await?;
        Ok(index(&placed).map(|index| (placed, index)))
    }

    /// About `further` events beyond the first milestone that `is_past`.
    async fn top(&self, is_past: impl Fn(Milestone) -> bool, further: usize) -> Result<Milestone> {
        let mut all = self.milestones().await?;
        // The session may have gone on since its head was read.
        all.retain(|it| it.event.session != self.head.session || it.event.seq <= self.head.seq);
        let mut past = all.into_iter().skip_while(|it| !is_past(*it));
        Ok(past.nth(further.div_ceil(MILESTONE_SPACING as usize)).unwrap_or(self.present()))
    }

    /// A log that came without them is surveyed, once.
    async fn milestones(&self) -> Result<Vec<Milestone>> {
        let read = || self.store.milestones(self.head.session);
        let has_gap = |all: &[Milestone]| {
            let steps = || all.iter().map(|it| it.steps);
            let mut stretches =
                [0].into_iter().chain(steps()).zip(steps().chain([self.summary.steps]));
            stretches.any(|(start, end)| end.saturating_sub(start) > WIDEST_GAP)
        };
        let all = read().await?;
        if !has_gap(&all) {
            return Ok(all);
        }
        let _turn = SURVEYS.acquire().await.map_err(Error::internal)?;
        if has_gap(&read().await?) {
            // A database that takes no writes can still be read from its end.
            _ = self.store.survey(self.head.session).await;
        }
        Ok(read().await?)
    }

    /// Goes back from `top` until it has enough, or to the start. `call` must be among what it reads.
    async fn read(
        &self,
        top: Milestone,
        expected: usize,
        call: Option<&str>,
        is_enough: impl Fn(&[Placed]) -> bool,
    ) -> Result<(Vec<Placed>, Describer)> {
        let (mut events, mut next) = (Vec::new(), top.event);
        let mut count = expected as u64 + SLACK;
        loop {
            let mut earlier = self.store.chain(next, count).await?;
            let parent = earlier.first().ok_or_else(|| Error::internal("a chain is empty"))?.parent;
            earlier.append(&mut events);
            let start = parent.map_or(0, |_| self_contained_from(&earlier, call));
            let (whole, summary) = (earlier.split_off(start), self.summary.clone());
            let (placed, describer) =
                blocking(move || describe(whole, &summary, top.steps)).await?;
            let Some(parent) = parent.filter(|_| !is_enough(&placed)) else {
                return Ok((placed, describer));
            };
            earlier.extend(placed.into_iter().map(|it| it.entry.event));
            (count, next, events) = (earlier.len() as u64, parent, earlier);
        }
    }
}

/// The call that an event is about, and that an earlier one made.
pub fn mentioned(body: &Body) -> Option<&str> {
    match body {
        Body::Started { call, .. }
        | Body::Finished { call, .. }
        | Body::ApprovalAsked { call, .. }
        | Body::Awaited { script: call, .. } => Some(call),
        _ => None,
    }
}

/// The earliest index from which no event, nor `call`, is about a call that was made before.
fn self_contained_from(events: &[Event], call: Option<&str>) -> usize {
    let (mut unmade, mut start) = (HashSet::<&str>::from_iter(call), events.len());
    for (index, Event { body, .. }) in events.iter().enumerate().rev() {
        let made = match body {
            Body::Turn(reply) => reply.calls().collect(),
            Body::Requested { call, .. } => vec![call],
            Body::Awaited { calls, .. } => calls.iter().collect(),
            _ => Vec::new(),
        };
        for call in made {
            unmade.remove(call.id.as_str());
        }
        unmade.extend(mentioned(body));
        if unmade.is_empty() {
            start = index;
        }
    }
    start
}

/// `steps` were done after the last of the events.
fn describe(events: Vec<Event>, summary: &Summary, steps: u64) -> (Vec<Placed>, Describer) {
    let mut describer = Describer::midway(summary);
    let mut placed = Vec::from_iter(events.into_iter().map(|event| {
        let entry = describer.describe(event);
        Placed { entry, steps: describer.steps() }
    }));
    let earlier = steps.saturating_sub(describer.steps());
    describer.add_steps(earlier);
    for it in &mut placed {
        it.steps += earlier;
        it.entry.step = it.entry.step.map(|step| step + earlier);
    }
    (placed, describer)
}
