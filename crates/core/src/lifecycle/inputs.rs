//! What a run's result depends on, so that a run which could only repeat it can be skipped.

use serde::{Deserialize, Serialize};

use crate::PerSide;

/// It is stored as one line of text, such as `snapshot 3; snapshot 8; failures 2; sealed`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Inputs {
    /// A side's version stays the same only while its rows do. It is `None` for a system that cannot tell.
    pub versions: PerSide<Option<String>>,
    /// A number that grows with each batch of the check's row failures. It is `None` if the sides agreed, since a new
    /// failure can only explain a difference.
    pub failures: Option<i64>,
    /// Whether the window had been closed when the run began.
    pub was_sealed: bool,
}

impl Inputs {
    /// Whether a run with the inputs `now` is sure to find what the run with these found. A result from before the close
    /// is never reused after it.
    pub fn are_unchanged(&self, now: &Self) -> bool {
        self.versions.iter().all(Option::is_some)
            && self.versions == now.versions
            && self.was_sealed == now.was_sealed
            && (self.failures.is_none() || self.failures == now.failures)
    }
}

impl From<Inputs> for String {
    fn from(inputs: Inputs) -> Self {
        let PerSide { source, target } = inputs.versions.map(Option::unwrap_or_default);
        let failures = inputs.failures.map(|number| format!("; failures {number}")).unwrap_or_default();
        format!("{source}; {target}{failures}{}", if inputs.was_sealed { "; sealed" } else { "" })
    }
}

impl From<String> for Inputs {
    fn from(text: String) -> Self {
        let unsealed = text.strip_suffix("; sealed");
        let rest = unsealed.unwrap_or(&text);
        let with_failures =
            rest.rsplit_once("; failures ").and_then(|(rest, number)| Some((rest, number.parse().ok()?)));
        let (source, target) = with_failures.map_or(rest, |(rest, _)| rest).split_once("; ").unwrap_or_default();
        Self {
            versions: PerSide { source, target }.map(|version| (!version.is_empty()).then(|| version.to_owned())),
            failures: with_failures.map(|(_, number)| number),
            was_sealed: unsealed.is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inputs(text: &str) -> Inputs {
        text.to_owned().into()
    }

    #[test]
    fn stored_text_is_written_back_as_it_was_read() {
        for text in ["1 file ab; snapshot 2", "a; b; failures 3", "a; b; failures 3; sealed", "; b; sealed", "; "] {
            assert_eq!(String::from(inputs(text)), text);
        }
    }

    #[test]
    fn a_run_is_skipped_only_when_it_could_find_nothing_new() {
        let now = inputs("a; b; failures 4; sealed");
        assert!(inputs("a; b; sealed").are_unchanged(&now) && now.are_unchanged(&now));
        for earlier in ["a; c; sealed", "a; b", "a; b; failures 3; sealed"] {
            assert!(!inputs(earlier).are_unchanged(&now), "{earlier}");
        }
        assert!(!inputs("a; ; sealed").are_unchanged(&inputs("a; ; sealed")));
    }
}
