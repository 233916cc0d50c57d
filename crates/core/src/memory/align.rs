//! Which lines of a text survive in its next version.
//!
//! Diff libraries know only insertions and deletions, so among equal lines they may report "line 2
//! replaced" as "one inserted here, the last one deleted", and two such edits then collide. Here a
//! replacement in place is cheaper than that, and insertions go as late as they can, so an append
//! stays at the end.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// The most table cells spent on one alignment. Past it lines are paired by position, which can
/// report more lines as changed, but never a changed one as kept.
const MAX_CELLS: usize = 8 << 20;

/// How far an alignment may stray from the straight path between two anchors.
const MAX_DRIFT: usize = 256;

const REPLACE: u32 = 3;
const INSERT_OR_DELETE: u32 = 2;

/// The lines `old` became the lines `new`. Either may be empty.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

pub(super) fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

/// In order, with at least one kept line between any two.
pub(super) fn hunks(old: &[&[u8]], new: &[&[u8]]) -> Vec<Hunk> {
    let same = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let (old, new) = (&old[same..], &new[same..]);
    let end = (old.len(), new.len());

    let (mut kept, mut from, mut cells) = (Vec::new(), (0, 0), MAX_CELLS);
    for anchor in anchors(old, new).into_iter().chain([end]) {
        let between = closest(&old[from.0..anchor.0], &new[from.1..anchor.1], &mut cells);
        kept.extend(between.into_iter().map(|(i, j)| (from.0 + i, from.1 + j)));
        kept.push(anchor);
        from = (anchor.0 + 1, anchor.1 + 1);
    }

    let (mut hunks, mut from) = (Vec::new(), (0, 0));
    for (i, j) in kept {
        if (i, j) != from {
            hunks.push(Hunk { old: same + from.0..same + i, new: same + from.1..same + j });
        }
        from = (i + 1, j + 1);
    }
    hunks
}

/// The longest series, in order on both sides, of lines that each side has exactly once.
fn anchors(old: &[&[u8]], new: &[&[u8]]) -> Vec<(usize, usize)> {
    fn places<'a>(lines: &[&'a [u8]]) -> HashMap<&'a [u8], Option<usize>> {
        let mut places = HashMap::with_capacity(lines.len());
        for (index, line) in lines.iter().enumerate() {
            places.entry(*line).and_modify(|place| *place = None).or_insert(Some(index));
        }
        places
    }
    let (in_old, in_new) = (places(old), places(new));
    let pairs = old.iter().filter_map(|line| in_old[line].zip(*in_new.get(line)?));
    let pairs: Vec<(usize, usize)> = pairs.collect();

    // `ends[n]` is the pair that ends the best series of n + 1 so far.
    let (mut ends, mut before) = (Vec::<usize>::new(), Vec::new());
    for (index, (_, j)) in pairs.iter().enumerate() {
        let length = ends.partition_point(|end| pairs[*end].1 < *j);
        before.push(length.checked_sub(1).map(|shorter| ends[shorter]));
        match ends.get_mut(length) {
            Some(end) => *end = index,
            None => ends.push(index),
        }
    }
    let series = std::iter::successors(ends.last().copied(), |index| before[*index]);
    let mut series: Vec<_> = series.map(|index| pairs[index]).collect();
    series.reverse();
    series
}

/// The kept lines of the cheapest edit, found in a band around the diagonal.
fn closest(old: &[&[u8]], new: &[&[u8]], cells: &mut usize) -> Vec<(usize, usize)> {
    let (n, m) = (old.len(), new.len());
    if n == 0 || m == 0 {
        return Vec::new();
    }
    let known: HashSet<_> = old.iter().collect();
    let spare = (*cells / (n + 1)).checked_sub(n.abs_diff(m) + 1);
    let Some(spare) = spare.filter(|_| new.iter().any(|line| known.contains(line))) else {
        return (0..n.min(m)).filter(|i| old[*i] == new[*i]).map(|i| (i, i)).collect();
    };
    let drift = (spare / 2).min(MAX_DRIFT).min(n.min(m));
    let (left, width) = (drift + n.saturating_sub(m), n.abs_diff(m) + 2 * drift + 1);
    *cells -= (n + 1) * width;

    // The cost of turning `old[i..]` into `new[j..]`.
    let mut costs = vec![0; (n + 1) * width];
    let cost = |costs: &[u32], i: usize, j: usize| match (j + left).checked_sub(i) {
        Some(column) if column < width && i <= n && j <= m => costs[i * width + column],
        _ => u32::MAX / 2,
    };
    // Of equally cheap steps the first wins, which puts insertions and deletions off.
    let best = |costs: &[u32], i: usize, j: usize| {
        let pairing = if old.get(i) == new.get(j) { 0 } else { REPLACE };
        (cost(costs, i + 1, j + 1) + pairing, 0)
            .min((cost(costs, i + 1, j) + INSERT_OR_DELETE, 1))
            .min((cost(costs, i, j + 1) + INSERT_OR_DELETE, 2))
    };
    for i in (0..=n).rev() {
        for j in (i.saturating_sub(left)..(i + width - left).min(m + 1)).rev() {
            if (i, j) != (n, m) {
                costs[i * width + j + left - i] = best(&costs, i, j).0;
            }
        }
    }

    let (mut kept, mut i, mut j) = (Vec::new(), 0, 0);
    while i < n && j < m {
        let (down, right) = [(1, 1), (1, 0), (0, 1)][best(&costs, i, j).1];
        if down == right && old[i] == new[j] {
            kept.push((i, j));
        }
        (i, j) = (i + down, j + right);
    }
    kept
}
