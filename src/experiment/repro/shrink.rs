//! Finds the few bytes of memory that a fault needs.

use std::ops::Range;

/// Ranges are not split below a word.
const WORD: u64 = 8;

/// Drops what it can from ranges with which the fault comes. `fails` says whether it still does with
/// fewer, or gives None to end the search.
pub fn shrink<E>(
    ranges: Vec<Range<u64>>,
    mut fails: impl FnMut(&[Range<u64>]) -> Result<Option<bool>, E>,
) -> Result<Vec<Range<u64>>, E> {
    let size = |group: &[Range<u64>]| group.iter().map(|r| r.end - r.start).sum::<u64>();
    // Groups of ranges, each with something in it that is needed.
    let mut needed = vec![ranges];
    loop {
        needed.sort_by_key(|group| size(group));
        let Some([low, high]) = needed.last().and_then(|largest| halves(largest)) else {
            return Ok(needed.concat());
        };
        let others = needed.len() - 1;
        let mut with = |half: &[Range<u64>]| fails(&[&needed[..others].concat(), half].concat());
        let kept = match with(&low)? {
            None => return Ok(needed.concat()),
            Some(true) => vec![low],
            Some(false) if with(&high)? == Some(true) => vec![high],
            Some(false) => vec![low, high],
        };
        needed.splice(others.., kept);
    }
}

fn halves(group: &[Range<u64>]) -> Option<[Vec<Range<u64>>; 2]> {
    let [only] = group else {
        let (low, high) = group.split_at(group.len() / 2);
        return (!low.is_empty()).then(|| [low.to_vec(), high.to_vec()]);
    };
    let middle = only.start.midpoint(only.end).next_multiple_of(WORD);
    (only.start < middle && middle < only.end && only.end - only.start > WORD)
        .then(|| [only.start..middle, middle..only.end].map(|half| vec![half]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn holds(ranges: &[Range<u64>], words: &[u64]) -> bool {
        words.iter().all(|word| ranges.iter().any(|range| range.contains(&(8 * word))))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_the_needed_words_stay(words in prop::collection::btree_set(0..3000u64, 1..4)) {
            let words: Vec<_> = words.into_iter().collect();
            let all = vec![0..8000, 8000..8008, 8008..24_000];
            let kept = shrink(all, |ranges| Ok::<_, ()>(Some(holds(ranges, &words)))).unwrap();
            prop_assert!(holds(&kept, &words));
            prop_assert_eq!(kept.iter().map(|r| r.end - r.start).sum::<u64>(), 8 * words.len() as u64);
        }

        #[test]
        fn a_search_that_is_cut_short_keeps_enough(word in 0..3000u64, mut tries in 0..20) {
            let fails = |ranges: &[Range<u64>]| {
                tries -= 1;
                Ok::<_, ()>((tries > 0).then(|| holds(ranges, &[word])))
            };
            prop_assert!(holds(&shrink(vec![0..8, 8..24_000], fails).unwrap(), &[word]));
        }
    }
}
