//! Dotted version numbers, of which sometimes only the first parts are known.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Keeps its spelling, since drivers are named like 580.65.06.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Version(String);

impl Version {
    /// The dotted numbers that `text` starts with: `2.11.0` of `2.11.0+cu130`.
    pub fn parse(text: &str) -> Option<Self> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let parts: Vec<&str> =
            text[..end].split('.').take_while(|part| part.parse::<u32>().is_ok()).collect();
        (!parts.is_empty()).then(|| Self(parts.join(".")))
    }

    pub fn new(parts: &[u32]) -> Self {
        Self(parts.iter().map(u32::to_string).collect::<Vec<_>>().join("."))
    }

    /// From CUDA's own count, where 12080 is 12.8.
    pub fn of_cuda(number: u32) -> Self {
        Self::new(&[number / 1000, number % 1000 / 10])
    }

    pub fn parts(&self) -> impl Iterator<Item = u32> {
        self.0.split('.').map_while(|part| part.parse().ok())
    }

    pub fn major(&self) -> u32 {
        self.parts().next().unwrap_or(0)
    }

    /// At most the first `count` parts.
    pub fn first(&self, count: usize) -> Self {
        Self(self.0.split('.').take(count).collect::<Vec<_>>().join("."))
    }

    /// Compares the parts that both have, so 9 is neither older nor newer than 9.19.
    pub fn compare(&self, other: &Self) -> Ordering {
        let mut pairs = self.parts().zip(other.parts()).map(|(own, other)| own.cmp(&other));
        pairs.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_the_leading_numbers() {
        let parse = |text| Version::parse(text).map(|version| version.to_string());
        assert_eq!(parse("2.11.0+cu130").unwrap(), "2.11.0");
        assert_eq!(parse("580.65.06.\n").unwrap(), "580.65.06");
        assert_eq!(
            [parse(""), parse("v1"), parse(".1"), parse("99999999999")],
            [const { None }; 4]
        );
        assert_eq!(Version::of_cuda(12080).to_string(), "12.8");
    }

    #[test]
    fn compares_numbers_as_far_as_both_go() {
        let order = |a, b| Version::parse(a).unwrap().compare(&Version::parse(b).unwrap());
        assert_eq!(order("9.9.0", "9.19"), Ordering::Less);
        assert_eq!(order("9", "9.19.0"), Ordering::Equal);
        assert_eq!(order("10", "9.19.0"), Ordering::Greater);
    }
}
